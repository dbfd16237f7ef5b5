import pytest
import torch
import torch.nn.functional as F

from harness import FLOATS, assert_same, lowered, matches_eager, randn

aten = torch.ops.aten

PAIRS = [(dtype, dtype) for dtype in FLOATS] + [(torch.bfloat16, torch.float32)]


def inputs(dtype=torch.float32, parameters=torch.float32):
    weight, bias, mean, variance = randn(4, 3, dtype=parameters, seed=1)
    vectors = weight, bias, mean, variance.abs()
    return randn(2, 3, 5, dtype=dtype) + 1, *(vector.clone() for vector in vectors)


@pytest.mark.parametrize(("dtype", "parameters"), PAIRS)
@pytest.mark.parametrize("training", [False, True])
def test_outputs_and_running_statistics(dtype, parameters, training):
    def norms(x, w, b, mean, variance):
        copies = mean.clone(), variance.clone()
        return (
            F.instance_norm(x, *copies, w, b, training, 0.3),
            copies,
            F.batch_norm(x[:0], mean, variance, w, b, training),
            F.batch_norm(x, mean, variance, w, b, training, 0.3),
        )

    matches_eager(norms, *inputs(dtype, parameters))


@pytest.mark.parametrize("core", [False, True])
def test_every_form(core):
    def norms(x, w, b, mean, variance):
        return (
            aten._batch_norm_no_update(x, w, b, mean, variance, 0.1, 1e-3)[0],
            aten._batch_norm_with_update_functional(x, w, b, mean, variance, 0.1, 1e-3),
            aten._native_batch_norm_legit_functional(x, w, b, mean, variance, True, 0.1, 1e-3),
            aten._native_batch_norm_legit(x, None, b, True, 0.1, 1e-3),
            aten._batch_norm_impl_index(x, w, b, None, None, True, 0.1, 1e-3, False)[:4],
            aten._batch_norm_with_update(x, w, b, mean, variance, 0.1, 1e-3),
        )

    matches_eager(norms, *inputs(), core=core)


def test_cudnn_form_agrees_with_the_native_one():
    args = (*inputs(), True, 0.3, 1e-3)
    program = lowered(lambda *tensors: aten.cudnn_batch_norm(*tensors, *args[5:])[:3], *inputs())
    ours = inputs()
    assert_same((program(*ours), ours), (aten.native_batch_norm(*args), args[:5]))


@pytest.mark.parametrize("training", [False, True])
def test_gradients(training):
    def gradients(grad, x, w, b, mean, variance):
        saved = aten.native_batch_norm(x, w, b, None, None, True, 0.1, 1e-3)[1:]
        return aten.native_batch_norm_backward(
            grad, x, w, mean, variance, *saved, training, 1e-3, [True] * 3
        )

    matches_eager(gradients, randn(2, 3, 5, seed=2), *inputs())


def test_an_infinite_mean_stays_infinite():
    x = torch.tensor([[1, torch.inf], [2, 0]])
    matches_eager(lambda x: aten._native_batch_norm_legit(x, None, None, True, 0.1, 1e-3), x)


@pytest.mark.parametrize("parameters", [torch.float32, torch.bfloat16])
def test_results_have_eagers_dtypes_where_tracing_records_others(parameters):
    def norm(*args):
        return aten._native_batch_norm_legit_functional(*args, True, 0.1, 1e-3)

    matches_eager(norm, *inputs(torch.bfloat16, parameters))


def test_a_float16_running_mean_takes_the_batch_mean_unrounded():
    def running_mean(x, mean, variance):
        torch.nn.functional.batch_norm(x, mean, variance, training=True, momentum=0.5)
        return mean + 0

    tensors = [[-7.949], [3.611]], [2.338], [1]
    matches_eager(running_mean, *(torch.tensor(t, dtype=torch.float16) for t in tensors))
