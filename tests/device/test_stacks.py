"""transformers, accelerate, peft and Lightning train on the device as they do on the CPU."""

import os

import accelerate
import lightning
import peft
import pytest
import torch
import transformers
from accelerate.state import AcceleratorState
from torch import nn

import hlow
from harness import assert_same, randn

DEVICE = hlow.device()

pytestmark = [pytest.mark.usefixtures("no_fallbacks"), pytest.mark.filterwarnings("ignore")]

# bfloat16 has 8 bits, and each side rounds its own sums.
PRECISIONS = [(False, 1e-4), (True, 2**-6)]


def language_model(dropout=0.0, adapted=False):
    torch.manual_seed(0)
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    config = transformers.GPT2Config(
        vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2, **rates
    )
    model = transformers.GPT2LMHeadModel(config)
    return (
        peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["c_attn"]))
        if adapted
        else model
    )


TOKENS = torch.randint(32, (32, 8), generator=torch.Generator().manual_seed(0))


@pytest.fixture
def choose(monkeypatch):
    """accelerate keeps its first device for the whole process."""

    def choose_(device):
        AcceleratorState._reset_state(True)
        monkeypatch.setattr(os, "environ", dict(environment))  # The Trainer writes to it.
        if device != "cpu":
            os.environ["ACCELERATE_TORCH_DEVICE"] = device

    environment = dict(os.environ)
    choose_("hlow")
    yield choose_
    AcceleratorState._reset_state(True)


def trainer_losses(folder, model, resume=None, **options):
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=4,
        save_steps=2,
        logging_steps=1,
        learning_rate=0.02,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        max_grad_norm=0.5,
        disable_tqdm=True,
        report_to=[],
        **options,
    )
    data = [{"input_ids": each, "labels": each} for each in TOKENS]
    trainer = transformers.Trainer(model, arguments, train_dataset=data)
    trainer.train(resume_from_checkpoint=resume)
    assert next(model.parameters()).device.type == os.environ.get("ACCELERATE_TORCH_DEVICE", "cpu")
    return [each["loss"] for each in trainer.state.log_history if "loss" in each]


@pytest.mark.parametrize(
    ("adapted", "bf16", "tolerance"), [(False, *PRECISIONS[0]), (True, *PRECISIONS[1])]
)
def test_the_trainer_follows_eager(choose, tmp_path, adapted, bf16, tolerance):
    ours = trainer_losses(tmp_path, language_model(adapted=adapted), bf16=bf16)
    choose("cpu")
    options = {"bf16": True, "use_cpu": True} if bf16 else {}
    eagers = trainer_losses(tmp_path / "cpu", language_model(adapted=adapted), **options)
    assert ours == pytest.approx(eagers, rel=tolerance)


@pytest.mark.parametrize("adapted", [False, True])
def test_the_trainer_resumes_with_dropout(choose, tmp_path, adapted):
    whole = trainer_losses(tmp_path, language_model(0.3, adapted))
    resumed = trainer_losses(
        tmp_path / "again", language_model(0.3, adapted), tmp_path / "checkpoint-2"
    )
    assert resumed == pytest.approx(whole, rel=1e-5)


@pytest.mark.parametrize("device", ["cpu", "hlow"])
def test_an_adapter_loads(tmp_path, device):
    model = language_model(adapted=True).eval()
    for each in model.parameters():
        each.data += 0.1 * each.requires_grad
    model.save_pretrained(tmp_path)
    loaded = peft.PeftModel.from_pretrained(language_model().to(device), tmp_path)
    assert {each.device.type for each in loaded.parameters()} == {device}
    assert_same(loaded(TOKENS[:1].to(device)).logits.cpu(), model(TOKENS[:1]).logits)


def test_accelerate_resumes_with_dropout(choose, tmp_path):
    accelerator, model = accelerate.Accelerator(mixed_precision="bf16"), language_model(0.3)
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 0.02))

    def step():
        tokens = TOKENS[:2].to(accelerator.device)
        accelerator.backward(loss := model(tokens, labels=tokens).loss)
        accelerator.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        assert loss.device == DEVICE
        return loss.item()

    step()
    accelerator.save_state(tmp_path)
    losses = [step(), step()]
    accelerator.load_state(tmp_path)
    assert [step(), step()] == pytest.approx(losses, rel=1e-5)


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
        self.losses, self.kinds = [], set()

    def training_step(self, x, _):
        y = self.layers(x)
        self.log("loss", loss := (y - x[:, :1]).square().mean())
        self.losses.append(loss.item())
        self.kinds.add((y.device.type, y.dtype))
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.05)


def fitted(folder, accelerator, precision, epochs, resume=None):
    trainer = lightning.Trainer(
        accelerator=accelerator,
        precision=precision,
        max_epochs=epochs,
        accumulate_grad_batches=2,
        gradient_clip_val=0.5,
        default_root_dir=folder,
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(
        model := Regression(), torch.utils.data.DataLoader(randn(16, 4), 4), ckpt_path=resume
    )
    return model, trainer.checkpoint_callback.best_model_path


@pytest.mark.parametrize(("bf16", "tolerance"), PRECISIONS)
def test_lightning_follows_eager_and_resumes(tmp_path, bf16, tolerance):
    precision, dtype = ("bf16-mixed", torch.bfloat16) if bf16 else ("32", torch.float32)
    eagers, _ = fitted(tmp_path / "cpu", "cpu", precision, 2)
    first, checkpoint = fitted(tmp_path, "hlow", precision, 1)
    second, _ = fitted(tmp_path, "hlow", precision, 2, checkpoint)
    assert first.losses + second.losses == pytest.approx(eagers.losses, rel=tolerance)
    assert (second.kinds, eagers.kinds) == ({("hlow", dtype)}, {("cpu", dtype)})


def test_fabric():
    fabric = lightning.Fabric(accelerator="hlow", precision="bf16-mixed")
    model = fabric.setup(nn.Linear(4, 2))
    fabric.backward(model(fabric.to_device(torch.ones(4))).sum())
    assert model.weight.grad.device == DEVICE and model.weight.grad.sum().item() == 8
