"""Times a Mixtral layer that routes each token to 2 of its 32 experts, against eager, in turns."""

import statistics

import torch
import transformers

import hlow
from models import print_row
from timing import THREADS, in_turns, summary


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_local_experts": 32}
    config = transformers.MixtralConfig(vocab_size=16, num_hidden_layers=1, **sizes)
    layer = transformers.AutoModel.from_config(config).eval().layers[0].mlp
    print_row("tokens", "hlow, ms", "eager, ms", "ratio", header=True)
    for tokens in 1, 128:
        # Other inputs choose other experts, so that the weights do not all stay in the cache.
        inputs = torch.randn(16, 1, tokens, config.hidden_size)
        program = hlow.export(layer, (inputs[0],))
        torch.testing.assert_close(program(inputs[1]), layer(inputs[1]))
        runs = {
            name: lambda call=call, inputs=inputs: call(inputs[torch.randint(16, ())])
            for name, call in {"hlow": program, "eager": layer}.items()
        }
        ours, theirs = in_turns(runs, rounds=6).values()
        ratio = statistics.median(ours) / statistics.median(theirs)
        print_row(str(tokens), summary(ours), summary(theirs), f"{ratio:.2f}")


if __name__ == "__main__":
    main()
