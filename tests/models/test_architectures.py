"""Tiny models of many families, from default exports against eager PyTorch."""

import importlib

import pytest
import timm
import torch
import transformers
from torch.utils import _pytree as pytree
from torchvision import models as vision

from harness import load_saved

# A case is a function that builds the model, and one for each input, by keyword or by position.


def floats(*shape):
    return lambda: torch.randn(shape)


def image(size=32):
    return floats(2, 3, size, size)


def tokens(length=7):
    return lambda: torch.randint(3, 50, (2, length))


def padding(length=7):
    return lambda: (torch.arange(length) < torch.tensor([[length], [length - 2]])).long()


def from_timm(name, size=32, **options):
    module, constructor = name.split(".")

    def build():
        family = importlib.import_module(f"timm.models.{module}")
        return getattr(family, constructor)(num_classes=10, **options)

    return build, (image(size),), {}


def small_timm(name, size=32, **options):
    return lambda: timm.create_model(name, **options), (image(size),), {}


def from_vision(build, *inputs):
    return build, inputs or (image(),), {}


def from_transformers(name, inputs, **options):
    def build():
        model = getattr(transformers, name)
        config = model.config_class(**options)
        config.use_cache = False
        return model(config)

    return build, (), inputs


WIDTHS = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
ONE_LAYER = WIDTHS | {"num_hidden_layers": 1}
VOCABULARY = {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = {"input_ids": tokens(), "attention_mask": padding()}
TRANSLATION = TEXT | {"decoder_input_ids": tokens(4)}
BOTH_STACKS = {"d_model": 16, "decoder_start_token_id": 1} | {
    f"{side}_{option}": value
    for side in ("encoder", "decoder")
    for option, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 24}.items()
}


def text(name, inputs=TEXT, **options):
    return from_transformers(name, inputs, **VOCABULARY | options)


def encoder(name, **options):
    return text(name, **ONE_LAYER | options)


def decoder(name, **options):
    return encoder(name, num_key_value_heads=1, **options)


def pixels(name, size=32, **options):
    return from_transformers(name, {"pixel_values": image(size)}, **options)


def deeplab():
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, 4), torch.nn.ReLU())
    backbone = vision._utils.IntermediateLayerGetter(backbone, {"1": "out"})
    return vision.segmentation.DeepLabV3(backbone, vision.segmentation.deeplabv3.ASPP(4, [2, 3], 4))


def mobilenet_v3():
    block = vision.mobilenetv3.InvertedResidualConfig
    blocks = [block(8, 3, 16, 8, True, "RE", 1, 1, 1), block(8, 5, 24, 16, True, "HS", 2, 1, 1)]
    return vision.MobileNetV3(blocks, 16, 10)


def video_resnet():
    video = vision.video.resnet
    model = video.VideoResNet(video.BasicBlock, [video.Conv2Plus1D] * 4, [1] * 4, video.BasicStem)
    return torch.nn.Sequential(model.stem, model.layer1, model.layer2, model.avgpool)


def feature_pyramid():
    from torchvision.models.detection.backbone_utils import BackboneWithFPN

    body = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, 2), torch.nn.Conv2d(4, 8, 3, 2))
    return BackboneWithFPN(body, {"0": "fine", "1": "coarse"}, [4, 8], 4)


def inception():
    blocks = vision.inception
    return torch.nn.Sequential(blocks.InceptionB(3), blocks.InceptionC(483, 4))


PATCHES = {"img_size": 32, "patch_size": 8, "embed_dim": 16}
VIT = PATCHES | {"depth": 1, "num_heads": 2}

ARCHITECTURES = {
    # timm
    "convnext_v2": from_timm("convnext.ConvNeXt", depths=(1,) * 4, dims=(8,) * 4, use_grn=True),
    "efficientnet": small_timm("test_efficientnet", features_only=True, out_indices=(1, 2)),
    "nfnet": small_timm("test_nfnet", features_only=True, out_indices=(1,)),
    "swin": from_timm(
        "swin_transformer.SwinTransformer",
        img_size=32,
        embed_dim=8,
        depths=(2, 1),
        num_heads=(1, 2),
        window_size=4,
    ),
    "beit": from_timm("beit.Beit", **VIT, use_rel_pos_bias=True, init_values=0.1),
    "eva": from_timm("eva.Eva", **VIT, use_rot_pos_emb=True, swiglu_mlp=True),
    "cait": from_timm("cait.Cait", **VIT, depth_token_only=1),
    "xcit": from_timm("xcit.Xcit", **VIT, cls_attn_layers=1),
    "mlp_mixer": from_timm("mlp_mixer.MlpMixer", **PATCHES, num_blocks=1),
    "convmixer": from_timm("convmixer.ConvMixer", dim=8, depth=1, kernel_size=4, patch_size=4),
    "poolformer": from_timm("metaformer.MetaFormer", depths=(1, 1), dims=(8, 16)),
    "focalnet": from_timm(
        "focalnet.FocalNet", embed_dim=8, depths=(1, 1), focal_levels=(2, 2), focal_windows=(3, 3)
    ),
    "sequencer": from_timm(
        "sequencer.Sequencer2d",
        28,
        layers=(1,),
        patch_sizes=(7,),
        embed_dims=(8,),
        hidden_sizes=(4,),
        mlp_ratios=(2,),
    ),
    "volo": from_timm(
        "volo.VOLO",
        img_size=32,
        layers=(1, 1),
        embed_dims=(8, 16),
        num_heads=(2, 2),
        stem_hidden_dim=8,
        post_layers=("ca",),
    ),
    # torchvision
    "resnext": from_vision(
        lambda: vision.ResNet(vision.resnet.Bottleneck, [1] * 4, 10, groups=2, width_per_group=2)
    ),
    "densenet": from_vision(lambda: vision.DenseNet(4, (2, 1), 8, num_classes=10)),
    "shufflenet": from_vision(lambda: vision.ShuffleNetV2([2, 1, 1], [8, 8, 16, 16, 16], 10)),
    "squeezenet": from_vision(lambda: vision.SqueezeNet("1_1").features[:7]),
    "mobilenet_v3": from_vision(mobilenet_v3),
    "inception": from_vision(inception, image(9)),
    "maxvit": from_vision(lambda: vision.MaxVit((32, 32), 8, 4, [8], [1], 4, 0.0, num_classes=10)),
    "deeplab_v3": from_vision(deeplab),
    "feature_pyramid": from_vision(feature_pyramid),
    "video_resnet": from_vision(video_resnet, floats(1, 3, 4, 8, 8)),
    # transformers: text
    "bert": encoder("BertForMaskedLM"),
    "deberta_v2": encoder(
        "DebertaV2Model", relative_attention=True, position_buckets=4, pos_att_type=["p2c", "c2p"]
    ),
    "modernbert": encoder("ModernBertModel", num_hidden_layers=2, local_attention=4),
    "convbert": encoder("ConvBertModel", embedding_size=16, conv_kernel_size=3),
    "fnet": text("FNetModel", {"input_ids": tokens()}, **ONE_LAYER),
    "gpt2": text("GPT2LMHeadModel", n_embd=16, n_layer=1, n_head=2),
    "bloom": text("BloomForCausalLM", hidden_size=16, n_layer=1, n_head=2),
    "llama": decoder("LlamaForCausalLM"),
    "gemma2": decoder("Gemma2ForCausalLM", head_dim=8, sliding_window=3),
    "mixtral": decoder("MixtralForCausalLM", num_local_experts=4),
    "mamba": text("MambaForCausalLM", hidden_size=16, state_size=4, num_hidden_layers=1),
    "rwkv": text("RwkvForCausalLM", {"input_ids": tokens(3)}, hidden_size=16, num_hidden_layers=2),
    "t5": text(
        "T5ForConditionalGeneration", TRANSLATION, d_model=16, d_kv=8, d_ff=24, num_layers=1
    ),
    "bart": text("BartForConditionalGeneration", TRANSLATION, **BOTH_STACKS),
    # transformers: sound and images
    "whisper": text(
        "WhisperModel",
        {"input_features": floats(2, 8, 12), "decoder_input_ids": tokens(4)},
        num_mel_bins=8,
        max_source_positions=6,
        **BOTH_STACKS,
    ),
    "wav2vec2": from_transformers(
        "Wav2Vec2Model",
        {"input_values": floats(2, 100)},
        conv_dim=(8, 8),
        conv_stride=(5, 2),
        conv_kernel=(10, 3),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        **ONE_LAYER,
    ),
    "hifigan": from_transformers(
        "SpeechT5HifiGan",
        {"spectrogram": floats(2, 6, 8)},
        model_in_dim=8,
        upsample_initial_channel=8,
        upsample_rates=[4],
        upsample_kernel_sizes=[8],
        resblock_kernel_sizes=[3],
        resblock_dilation_sizes=[[1, 3]],
    ),
    "segformer": pixels(
        "SegformerForSemanticSegmentation",
        num_encoder_blocks=2,
        depths=[1, 1],
        hidden_sizes=[8, 16],
        decoder_hidden_size=8,
    ),
    "dinov2": pixels("Dinov2Model", image_size=24, patch_size=8, **ONE_LAYER),
    "clip": from_transformers(
        "CLIPModel",
        TEXT | {"pixel_values": image()},
        text_config=ONE_LAYER | VOCABULARY,
        vision_config=ONE_LAYER | {"image_size": 32, "patch_size": 8},
        projection_dim=8,
    ),
}


@torch.no_grad()
def randomise(model):
    """Initial weights are often tiny or zero, which would hide whole branches from the test."""
    for parameter in model.parameters():
        if parameter.dim() > 1:
            parameter.normal_(std=parameter[0].numel() ** -0.5)
        else:
            parameter.add_(torch.randn_like(parameter), alpha=0.2)
    for name, buffer in model.named_buffers():
        if name.endswith("running_mean"):
            buffer.normal_(std=0.2)
        elif name.endswith("running_var"):
            buffer.uniform_(0.5, 1.5)
    return model.eval()


def distance(actual, expected):
    return (actual - expected).abs().max() / expected.abs().max()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_matches_eager(name):
    torch.manual_seed(0)
    build, *inputs = ARCHITECTURES[name]
    model = randomise(build())
    traced, fresh = (pytree.tree_map(lambda make: make(), inputs) for _ in range(2))
    program = load_saved(torch.export.export(model, *traced))
    with torch.no_grad():
        actual, expected, other = (
            pytree.tree_leaves(function(*args, **kwargs))
            for function, (args, kwargs) in [(program, fresh), (model, fresh), (model, traced)]
        )
    assert distance(other[0], expected[0]) > 1e-2, "the model hardly depends on its input"
    for ours, eagers in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (eagers.dtype, eagers.shape)
        assert distance(ours, eagers) < 1e-4
