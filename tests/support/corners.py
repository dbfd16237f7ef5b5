"""Small programs on corners of PyTorch semantics. Eager PyTorch is the oracle.

Each entry of CASES builds a fresh dict:
  fn              a callable or an nn.Module
  args            a tuple of tensors
  dynamic_shapes  optional, one entry per arg
  more_args       optional, further arg tuples for the same exported program

A result is the returned tensors (dtype, shape and values, NaN equal to NaN)
together with the final contents of the inputs and of the module's buffers.
"""

import math

import torch

nn = torch.nn
F = torch.nn.functional
aten = torch.ops.aten
Dim = torch.export.Dim
T = torch.tensor
INF = math.inf
NAN = math.nan

CASES = {}


def case(fn):
    CASES[fn.__name__] = fn
    return fn


def rnd(seed, *shape):
    """Multiples of 1/64 in [-2, 2], the same on every machine."""
    g = torch.Generator().manual_seed(seed)
    return torch.randint(-128, 129, shape, generator=g).float() / 64


def distinct(seed, *shape):
    """Shuffled floats of both signs, no two equal."""
    g = torch.Generator().manual_seed(seed)
    n = math.prod(shape)
    return (torch.randperm(n, generator=g) - n // 2).float().reshape(shape) / 4


def ramp(*shape):
    """1, 2, 3, ... in row-major order, in a storage of its own."""
    return torch.arange(1, math.prod(shape) + 1).float().reshape(shape).clone()


def seeded(module, seed):
    """Give the module fixed parameters and put it in eval mode."""
    with torch.no_grad():
        for i, p in enumerate(module.parameters()):
            p.copy_(rnd(1000 * seed + i, *p.shape) / 4)
    return module.eval()


# ---- type promotion and Python scalars


@case
def bfloat16_pow_python_float():
    """A Python float exponent leaves a bfloat16 base in bfloat16."""
    x = T([1.5, 3.0, 11.0, 13.0, 19.0], dtype=torch.bfloat16)
    return {"fn": lambda x: (x**3.0, x**0.5), "args": (x,)}


@case
def integer_inputs_give_default_float():
    """Transcendental functions of int64, int8 and bool tensors all return float32."""

    def fn(a, b, c):
        return torch.sin(a), torch.tanh(a), torch.sqrt(b), torch.atan2(a, b), torch.exp(c)

    return {
        "fn": fn,
        "args": (T([-2, 0, 5]), T([2, 7, 120], dtype=torch.int8), T([True, False, True])),
    }


@case
def bool_addition_is_or():
    """Adding two bool tensors saturates, while summing one counts in int64."""
    a, b = T([True, True, False, False]), T([True, False, True, False])
    return {"fn": lambda a, b: (a + b, a * b, (a + b).sum()), "args": (a, b)}


@case
def clamp_integers_with_float_bounds():
    """Float bounds turn an integer clamp into float32; integer bounds keep it exact."""

    def fn(x):
        return x.clamp(-1.5, 2.25), x.clamp(min=-2)

    return {"fn": fn, "args": (T([-9, -1, 2, 3, 2**40 + 1]),)}


@case
def python_float_minus_integer_tensor():
    """A Python float on the left of an integer tensor gives float32."""
    return {
        "fn": lambda m: ((1.0 - m) * -50.5, 0.5 - m, 3 / (m + 1)),
        "args": (T([[1, 1, 0], [0, 1, 0]]),),
    }


@case
def bfloat16_long_reductions():
    """Sum, mean and softmax over 1536 bfloat16 values accumulate in a wider type."""
    x = torch.full((2, 1536), 1.0, dtype=torch.bfloat16)
    x[1] = 0.75
    return {
        "fn": lambda x: (x.sum(1), x.mean(1), x.softmax(1)[:, :2] * 1024, x.log_softmax(1)[:, :2]),
        "args": (x,),
    }


# ---- integer semantics


@case
def remainder_follows_divisor_sign():
    """Remainder takes the divisor's sign and fmod the dividend's, for integers and floats."""

    def fn(a, b):
        return a % b, torch.fmod(a, b), a % -4, (a + 0.5) % b, a // b

    return {"fn": fn, "args": (T([11, -11, 11, -11, -12, 0]), T([4, 4, -4, -4, 4, -4]))}


@case
def trunc_divide_exact_multiples():
    """Truncating int16 division of exact multiples gives the exact int16 quotient."""
    b = torch.arange(35, 125, dtype=torch.int16)
    a = torch.stack([b, -b, 3 * b, 1 - b])
    return {"fn": lambda a, b: torch.div(a, b, rounding_mode="trunc"), "args": (a, b)}


@case
def float_floor_divide_near_whole_quotient():
    """Float floor division is right where the rounded quotient lands on a whole number."""
    a, b = T([1.0, 3.0, 7.0, 0.5, -7.5]), T([0.1, 0.3, 0.2, 0.1, 2.0])
    return {"fn": lambda a, b: a // b, "args": (a, b)}


@case
def integer_pow_is_exact():
    """Integer powers are exact past 2**53, and negative exponents give 0, 1 or -1."""
    base = T([3, 7, -5, 10, 0, 4, 1, -1, -1])
    exponent = T([39, 21, 3, 15, 0, -2, -6, -3, -4])
    return {"fn": torch.pow, "args": (base, exponent)}


@case
def negative_base_whole_float_exponent():
    """A negative base with a whole-valued float exponent is finite; with a fraction it is NaN."""

    def fn(x, e):
        return x**5.0, x**-3.0, x**e

    return {"fn": fn, "args": (T([-1.5, -2.0, -0.5, 2.0]), T([3.0, 4.0, 0.5, -1.0]))}


@case
def uint8_constant_table():
    """A stored uint8 table with high values keeps them through lookup, reduction and cast."""

    class Table(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", T([3, 130, 255, 192, 64], dtype=torch.uint8))

        def forward(self, i):
            picked = self.table[i]
            return picked, picked.float() / 255, self.table.sum() + i, picked.max()

    return {"fn": Table(), "args": (T([2, 0, 1, 4]),)}


@case
def int64_range_past_32_bits():
    """An int64 range scaled beyond 2**31 does not wrap."""

    def fn(step):
        r = torch.arange(7)
        return r * step, r * 3_000_000_019 + step

    return {"fn": fn, "args": (T([900_000_011]),)}


# ---- NaN, infinities, signed zero and ties


@case
def argmax_finds_nan():
    """NaN wins both argmax and argmin, and is the value of max and min."""

    def fn(x):
        return x.argmax(1), x.argmin(1), x.amax(1), x.min(1).values, x.argmax()

    return {
        "fn": fn,
        "args": (T([[5.0, -3.0, NAN, INF], [0.0, NAN, -INF, 8.0], [1.0, 6.0, -2.0, 0.0]]),),
    }


@case
def clamp_one_sided():
    """A missing clamp bound constrains nothing, not even infinities."""
    x = T([-INF, -7.0, -0.5, 0.0, 4.0, INF, NAN])
    return {"fn": lambda x: (x.clamp(max=1.25), x.clamp(min=-1.25)), "args": (x,)}


@case
def maximum_propagates_nan():
    """Elementwise maximum, minimum and ReLU pass on a NaN from either side."""

    def fn(x):
        r = x.sqrt()
        return torch.maximum(x, r), torch.maximum(r, x), torch.minimum(x, r), F.relu(r), F.relu6(r)

    return {"fn": fn, "args": (T([4.0, -9.0, 0.25, -0.5, 64.0]),)}


@case
def sort_and_topk_rank_nan_highest():
    """NaN of either sign sorts above +inf, and a stable sort treats the two zeros as equal."""

    def fn(x):
        up = torch.sort(x, dim=1, stable=True)
        down = torch.sort(x, dim=1, stable=True, descending=True)
        return (
            up.values,
            up.indices,
            down.indices,
            x.topk(2).indices,
            x.topk(1, largest=False).indices,
        )

    x = T([[0.0, NAN, -0.0, INF, -5.0, 0.0], [3.0, -INF, 7.0, NAN, 3.0, -1.0]])
    x[1, 3] = torch.copysign(x[1, 3], T(-1.0))
    return {"fn": fn, "args": (x,)}


@case
def negative_zero_scalar_keeps_sign():
    """A Python -0.0 and a negated zero keep their sign bit."""

    def fn(x):
        return torch.copysign(x + 1, -0.0), 1 / (x * -0.0), 1 / -x

    return {"fn": fn, "args": (T([0.0, 2.0, -3.0]),)}


@case
def logaddexp_large_arguments():
    """logaddexp stays finite where exp would overflow or underflow, and handles equal
    infinities."""
    a = T([150.0, -300.0, 400.0, -INF, INF, 0.5])
    b = T([151.0, -301.0, -400.0, -INF, INF, -INF])
    return {"fn": lambda a, b: (torch.logaddexp(a, b), torch.logaddexp2(a, b)), "args": (a, b)}


@case
def nan_to_num_default_limits():
    """Without explicit replacements, infinities become the dtype's own finite limits."""

    def fn(x):
        return x.nan_to_num(), x.half().nan_to_num(), x.nan_to_num(nan=2.0, neginf=-8.0)

    return {"fn": fn, "args": (T([NAN, INF, -INF, 1.5]),)}


@case
def zero_beta_ignores_nan_addend():
    """With beta=0, addmm and baddbmm never read their addend."""

    def fn(c, a, b):
        return torch.baddbmm(c, a, b, beta=0, alpha=0.5), torch.addmm(c[0], a[0], b[0], beta=0)

    c = T([NAN, INF, 1.0, -INF]).repeat(2, 3, 1)
    return {"fn": fn, "args": (c, rnd(1, 2, 3, 5), rnd(2, 2, 5, 4))}


# ---- empty and 0-dim tensors


@case
def cumulative_ops_on_empty_dim():
    """Running max and running sum along an empty dim return empty tensors."""
    return {"fn": lambda x: (*torch.cummax(x, 1), x.cumsum(1)), "args": (torch.zeros(2, 0),)}


@case
def dim_argument_on_zero_dim_tensor():
    """A 0-dim tensor accepts dim 0 and dim -1."""

    def fn(x):
        return x.log_softmax(0), x.softmax(-1), x.sum(0), x.cumsum(0), x.argmax(-1), x.squeeze(0)

    return {"fn": fn, "args": (T(-2.5),)}


@case
def cat_skips_rank_one_empty():
    """A shape-(0,) tensor joins a concatenation of any rank along any dim."""

    def fn(start, x):
        return torch.cat([start, x], dim=-2), torch.cat([x, start, x + 1], dim=3)

    return {"fn": fn, "args": (torch.zeros(0), ramp(1, 2, 3, 2))}


# ---- indexing


@case
def negative_tensor_indices():
    """Negative values in an index tensor count from the end, for reads and writes."""

    def fn(x, i):
        y = x.clone()
        y[:, i] = -x[:, :3]
        return x[:, i], x[i, i], y

    return {
        "fn": fn,
        "args": (ramp(5, 6), T([-1, 2, -5])),
        "more_args": [(ramp(5, 6), T([0, -2, -3]))],
    }


@case
def assign_through_separated_indices():
    """Assignment through index tensors with a slice between them lays the values out index-
    first."""

    def fn(x, i, j, v):
        y = x.clone()
        y[:, i, :, j] = v
        return y

    return {"fn": fn, "args": (torch.zeros(2, 3, 2, 4), T([2, 0]), T([1, 3]), ramp(2, 2, 2))}


@case
def accumulate_at_repeated_indices():
    """Accumulating index_put and index_add add every contribution to a repeated position."""

    def fn(x, i, v):
        return x.index_put((i,), v, accumulate=True), x.index_add(0, i, v, alpha=-2)

    return {"fn": fn, "args": (ramp(4, 2), T([3, 1, 3, 3, 0, 1]), ramp(6, 2) * 10)}


@case
def mask_assignment_consumes_values_in_order():
    """Assigning a vector through a bool mask fills the true positions one after another."""

    def fn(x, mask, v):
        y = x.clone()
        y[mask] = v
        return y

    first = T([[False, True, False], [True, False, True]])
    return {
        "fn": fn,
        "args": (ramp(2, 3), first, -ramp(3)),
        "more_args": [(ramp(2, 3), ~first, -ramp(3))],
    }


@case
def mask_assignment_picks_the_right_axis():
    """On a square tensor a 1-d mask selects rows, or columns when it follows a slice."""

    def fn(x, mask):
        rows, columns = x.clone(), x.clone()
        rows[mask] = -1.0
        columns[:, mask] = -2.0
        return rows, columns, aten.index_put(x, [mask, None], x.new_zeros(()))

    return {
        "fn": fn,
        "args": (ramp(3, 3), T([False, True, True])),
        "more_args": [(ramp(3, 3), T([False, False, False]))],
    }


@case
def scatter_reduce_without_self():
    """With include_self=False, touched slots forget their old value and untouched ones keep it."""

    def fn(x, i, v):
        return tuple(
            x.scatter_reduce(0, i, v, how, include_self=False)
            for how in ("sum", "prod", "mean", "amax", "amin")
        )

    return {
        "fn": fn,
        "args": (T([50.0, -50.0, 7.0, 50.0]), T([0, 3, 0, 1, 3]), T([-2.0, 4.0, -6.0, 3.0, 5.0])),
    }


@case
def scatter_with_small_index():
    """Scatter and gather accept an index smaller than both source and destination."""

    def fn(x, i, v):
        return x.scatter_add(1, i, v), x.scatter(1, i, v), v.gather(1, i)

    return {"fn": fn, "args": (ramp(4, 5), T([[4, 0], [1, 3]]), -ramp(3, 6))}


# ---- pooling


@case
def avg_pool_1d_3d_without_padding_count():
    """count_include_pad=False works in one and three dimensions."""

    def fn(a, b):
        return (
            F.avg_pool1d(a, 4, 2, 2, count_include_pad=False),
            F.avg_pool3d(b, (2, 3, 3), (1, 2, 1), (1, 0, 1), count_include_pad=False),
        )

    return {"fn": fn, "args": (ramp(1, 2, 7), ramp(1, 1, 3, 5, 4))}


@case
def max_pool_ceil_mode_drops_outside_window():
    """ceil_mode adds no window that would begin past the input."""

    def fn(x):
        return F.max_pool2d(x, 2, 3, ceil_mode=True), F.max_pool2d(x, 2, 2, 1, ceil_mode=True)

    return {"fn": fn, "args": (distinct(3, 1, 2, 6, 7),)}


@case
def adaptive_pool_uneven_windows():
    """Adaptive pooling uses windows of varying size when sizes do not divide or the output
    is larger."""

    def fn(x):
        return (
            F.adaptive_avg_pool2d(x, (3, 4)),
            F.adaptive_avg_pool2d(x, (7, 1)),
            *F.adaptive_max_pool2d(x, (3, 4), True),
        )

    return {"fn": fn, "args": (distinct(5, 1, 2, 5, 11),)}


@case
def adaptive_avg_pool_backward_overlap():
    """The gradient of adaptive average pooling adds up where windows overlap."""
    return {
        "fn": lambda g, x: aten._adaptive_avg_pool2d_backward(g, x),
        "args": (rnd(6, 1, 2, 3, 4), rnd(7, 1, 2, 5, 7)),
    }


# ---- convolution and backward ops


@case
def conv_transpose_grouped_one_axis():
    """A grouped transposed convolution may stride and pad along one axis only."""
    m = nn.ConvTranspose2d(6, 9, (1, 4), stride=(1, 3), padding=(0, 1), groups=3)
    return {"fn": seeded(m, 2), "args": (rnd(9, 2, 6, 2, 5),)}


@case
def conv_transpose_3d_crops_some_axes():
    """Padding beyond the dilated kernel crops one axis while the others still grow."""
    m = nn.ConvTranspose3d(2, 2, (2, 3, 2), stride=(2, 1, 3), padding=(3, 0, 1), dilation=(1, 2, 1))
    return {"fn": seeded(m, 3), "args": (rnd(10, 1, 2, 5, 3, 3),)}


@case
def conv2d_same_with_dilation():
    """'same' padding is sized from each axis's own dilated kernel."""
    m = nn.Conv2d(2, 3, (3, 2), padding="same", dilation=(2, 3))
    return {"fn": seeded(m, 5), "args": (rnd(12, 1, 2, 7, 8),)}


@case
def conv2d_single_element_parameter_lists():
    """'valid' padding and one-element stride, padding and dilation lists apply to both axes."""

    def fn(x, w):
        return F.conv2d(x, w, padding="valid"), aten.convolution(
            x[None], w, None, [2], [1], [1], False, [0], 1
        )

    return {"fn": fn, "args": (rnd(13, 2, 5, 6), rnd(14, 3, 2, 2, 3))}


@case
def depthwise_conv_backward():
    """Gradients of a strided depthwise convolution with two filters per channel and an
    unused last row."""

    def fn(g, x, w):
        return aten.convolution_backward(
            g, x, w, [6], [2, 2], [0, 1], [1, 1], False, [0, 0], 3, [True, True, True]
        )

    return {"fn": fn, "args": (rnd(16, 2, 6, 2, 3), rnd(17, 2, 3, 6, 5), rnd(18, 6, 1, 3, 3))}


@case
def embedding_backward_skips_padding_row():
    """The padding row of an embedding gets no gradient, and repeated tokens add up."""

    def fn(g, tokens):
        return aten.embedding_dense_backward(g, tokens, 5, 2, False)

    return {"fn": fn, "args": (ramp(2, 3, 4), T([[2, 4, 0], [4, 2, 4]]))}


# ---- upsampling and grid sampling


@case
def interpolate_uses_given_scale():
    """Source coordinates come from the given fractional scale, not from the ratio of the sizes."""

    def fn(x):
        return (
            F.interpolate(x, scale_factor=(1.7, 1.3), mode="bilinear", align_corners=False),
            F.interpolate(x, scale_factor=(1.7, 1.3), mode="nearest"),
        )

    return {"fn": fn, "args": (distinct(20, 1, 2, 4, 6),)}


@case
def bilinear_align_corners():
    """align_corners maps corner to corner, including onto an axis of size one."""

    def fn(x):
        return (
            F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True),
            F.interpolate(x, size=(1, 7), mode="bilinear", align_corners=True),
        )

    return {"fn": fn, "args": (distinct(21, 1, 2, 3, 4),)}


@case
def grid_sample_outside_the_image():
    """Each grid_sample padding mode treats points outside the image in its own way."""

    def fn(x, grid):
        return tuple(
            F.grid_sample(x, grid, padding_mode=p, align_corners=a)
            for p in ("zeros", "border", "reflection")
            for a in (False, True)
        )

    return {"fn": fn, "args": (ramp(1, 2, 3, 4), rnd(23, 1, 3, 4, 2))}


@case
def grid_sample_nearest_halfway():
    """Nearest grid sampling rounds a point halfway between pixels to the even one."""
    grid = T([[[[-0.75, -0.5], [-0.25, 0.5], [0.25, -1.0], [0.75, 1.0], [0.4, 0.1]]]])
    return {
        "fn": lambda x, g: F.grid_sample(x, g, mode="nearest", align_corners=True),
        "args": (ramp(1, 1, 3, 5), grid),
    }


# ---- padding modes


@case
def reflect_and_replicate_pad_uneven():
    """Reflect and replicate padding copy from the input, with a different amount on each side."""

    def fn(x):
        return (
            F.pad(x, (3, 0, 1, 2), mode="reflect"),
            F.pad(x, (0, 2, 4, 1), mode="replicate"),
            F.pad(x, (1, 2), mode="reflect"),
        )

    return {"fn": fn, "args": (ramp(2, 3, 4),)}


@case
def negative_pad_crops():
    """Negative padding crops one side while positive padding extends another."""
    return {"fn": lambda x: F.pad(x, (-2, 1, 2, -1), value=-9.0), "args": (ramp(2, 4, 5),)}


# ---- norms


@case
def half_norms_with_large_variance():
    """float16 layer norm and group norm keep their statistics in a type that does not overflow."""

    def fn(x):
        return F.layer_norm(x, (4, 8)), F.group_norm(x, 2)

    return {"fn": fn, "args": ((rnd(24, 2, 4, 8) * 512).half(),)}


@case
def vector_norm_special_orders():
    """Orders 0, inf and -inf count nonzeros and take the largest and smallest magnitude."""

    def fn(x):
        return tuple(torch.linalg.vector_norm(x, p, dim=1) for p in (0, INF, -INF, 1, -1))

    return {"fn": fn, "args": (T([[3.0, -8.0, 0.5, 2.0], [0.0, -4.0, 0.0, 6.0]]),)}


@case
def instance_norm_uses_running_statistics():
    """In eval mode an instance norm that tracks statistics uses the stored ones."""
    m = seeded(nn.InstanceNorm2d(2, affine=True, track_running_stats=True), 8)
    m.running_mean.copy_(T([1.5, -2.0]))
    m.running_var.copy_(T([4.0, 0.25]))
    return {"fn": m, "args": (rnd(27, 2, 2, 3, 3),)}


# ---- attention


@case
def attention_fully_masked_row():
    """A query that may attend to no key gets zeros, under a bool or an additive mask."""

    def fn(q, k, v, keep):
        bias = torch.zeros(3, 4).masked_fill(~keep, -INF)
        return F.scaled_dot_product_attention(q, k, v, keep), F.scaled_dot_product_attention(
            q, k, v, bias
        )

    keep = T([[True, False, True, False], [False, False, False, False], [False, True, True, True]])
    return {"fn": fn, "args": (rnd(28, 1, 2, 3, 4), rnd(29, 1, 2, 4, 4), rnd(30, 1, 2, 4, 4), keep)}


@case
def attention_mask_shared_by_batch():
    """One mask serves every batch entry and head, with a custom scale and a wider value."""

    def fn(q, k, v, bias):
        return F.scaled_dot_product_attention(q, k, v, bias, scale=0.8)

    return {
        "fn": fn,
        "args": (
            rnd(35, 2, 3, 2, 4),
            rnd(36, 2, 3, 5, 4),
            rnd(37, 2, 3, 5, 6),
            rnd(38, 1, 1, 2, 5),
        ),
    }


@case
def attention_causal_unequal_lengths():
    """With unequal query and key lengths the causal triangle starts at the top left."""

    def fn(short, long):
        return (
            F.scaled_dot_product_attention(short, long, long + 1, is_causal=True),
            F.scaled_dot_product_attention(long, short, short + 1, is_causal=True),
        )

    return {"fn": fn, "args": (rnd(39, 1, 2, 2, 4), rnd(40, 1, 2, 5, 4))}


# ---- views and mutation


@case
def write_through_as_strided():
    """A write through an as_strided view reaches the base tensor."""

    def fn(x):
        y = x + 1
        y.as_strided((2, 2), (5, 2), 1).mul_(-10)
        return y

    return {"fn": fn, "args": (ramp(3, 4),)}


@case
def input_mutated_through_views():
    """Writes through slices, transposes and diagonals of an input reach it and its earlier
    views."""

    def fn(x):
        last_row = x[2]
        x[1:, ::2].add_(100)
        x.t()[1].neg_()
        x.diagonal().mul_(2)
        return last_row * 1

    return {"fn": fn, "args": (ramp(3, 4),)}


@case
def key_value_cache_in_buffers():
    """Two cache buffers are written at run-time positions, and the writes are visible at once."""

    class Cache(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("keys", rnd(41, 1, 2, 6, 3))
            self.register_buffer("values", rnd(42, 1, 2, 6, 3))

        def forward(self, where, k, v):
            self.keys[:, :, where] = k
            self.values.index_copy_(2, where, v)
            return (k @ self.keys.transpose(2, 3)).softmax(-1) @ self.values

    def step(seed, where):
        return T(where), rnd(seed, 1, 2, 2, 3), rnd(seed + 1, 1, 2, 2, 3)

    return {
        "fn": Cache(),
        "args": step(43, [0, 1]),
        "more_args": [step(45, [2, 3]), step(47, [5, 1])],
    }


@case
def buffer_overwritten_by_input():
    """An input copied straight into a buffer is stored, after the old contents were read."""

    class Delay(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("previous", T([7.0, 8.0, 9.0]))

        def forward(self, x):
            change = x - self.previous
            self.previous.copy_(x)
            return change

    return {"fn": Delay(), "args": (ramp(3),), "more_args": [(ramp(3) * 5,), (-ramp(3),)]}


# ---- dynamic shapes


@case
def dynamic_batch_through_max_pool():
    """A symbolic batch size passes through convolution, max pooling and flattening."""
    m = nn.Sequential(
        nn.Conv2d(2, 3, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.Flatten(), nn.Linear(12, 2)
    )
    return {
        "fn": seeded(m, 9),
        "args": (rnd(50, 3, 2, 6, 6),),
        "dynamic_shapes": ({0: Dim("batch", min=1, max=16)},),
        "more_args": [(rnd(51, 1, 2, 6, 6),), (rnd(52, 7, 2, 6, 6),)],
    }


@case
def expand_to_computed_size():
    """Arithmetic on a symbolic size feeds expand, arange and a scalar operand."""

    def fn(x, row):
        n = x.shape[0]
        return row.expand(3 * n - 1, -1) + torch.arange(3 * n - 1)[:, None], x.sum(0) / n

    return {
        "fn": fn,
        "args": (rnd(53, 4, 2), ramp(1, 2)),
        "dynamic_shapes": ({0: Dim("n", min=2, max=32)}, None),
        "more_args": [(rnd(54, 2, 2), ramp(1, 2)), (rnd(55, 9, 2), ramp(1, 2))],
    }


@case
def repeat_interleave_flattens_dynamic_input():
    """repeat_interleave without a dim flattens an input of symbolic length."""
    return {
        "fn": lambda x: x.repeat_interleave(3),
        "args": (ramp(4, 2),),
        "dynamic_shapes": ({0: Dim("n", min=1, max=16)},),
        "more_args": [(ramp(1, 2),), (ramp(7, 2),)],
    }


@case
def larger_of_two_dynamic_sizes():
    """The maximum of two symbolic sizes follows whichever is larger at run time."""

    def fn(a, b):
        return torch.arange(torch.sym_max(a.shape[0], b.shape[0])) * (a.sum() - b.sum())

    return {
        "fn": fn,
        "args": (ramp(3), ramp(5)),
        "dynamic_shapes": ({0: Dim("m", max=16)}, {0: Dim("n", max=16)}),
        "more_args": [(ramp(6), ramp(2)), (ramp(4), -ramp(4))],
    }


@case
def filter_rows_then_reduce():
    """Rows chosen by nonzero feed later ops that see only the kept rows."""

    def fn(rows, score):
        keep = (score > 0).nonzero().squeeze(1)
        kept = rows[keep]
        return kept, (kept + 1).sum(0), score[keep].cumsum(0)

    rows = ramp(5, 3)
    return {
        "fn": fn,
        "args": (rows, T([0.5, -1.0, 2.0, -3.0, 1.0])),
        "more_args": [(rows, -ramp(5)), (rows, T([-1.0, -1.0, -1.0, 4.0, -1.0])), (rows, ramp(5))],
    }


@case
def masked_select_with_broadcast():
    """masked_select broadcasts its mask, and the result's length follows the data."""

    def fn(x, mask):
        picked = x.masked_select(mask)
        return picked, picked.mean()

    x = ramp(3, 4)
    return {
        "fn": fn,
        "args": (x, T([True, False, False, True])),
        "more_args": [(x, T([False, False, True, False])), (x, T([False] * 4))],
    }


@case
def topk_with_k_from_a_tensor():
    """The k of topk is read from a tensor at run time."""

    def fn(x, k):
        n = k.item()
        torch._check(n >= 1)
        torch._check(n <= x.shape[1])
        return tuple(x.topk(n, dim=1, largest=False))

    x = distinct(56, 2, 6)
    return {"fn": fn, "args": (x, T(3)), "more_args": [(x, T(1)), (x, T(6))]}


@case
def narrow_with_bounds_from_tensors():
    """The start and length of a narrow are read from tensors at run time."""

    def fn(x, start, length):
        s, n = start.item(), length.item()
        torch._check(s >= 0)
        torch._check(n >= 0)
        torch._check(s + n <= x.shape[1])
        return x.narrow(1, s, n) * 2

    x = ramp(2, 8)
    return {
        "fn": fn,
        "args": (x, T(2), T(3)),
        "more_args": [(x, T(0), T(8)), (x, T(7), T(1)), (x, T(4), T(0))],
    }


# ---- control flow


@case
def cond_between_submodules():
    """Each branch of a cond uses its own parameters, chosen by the data."""

    class Router(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = nn.Linear(4, 2), nn.Linear(4, 2)

        def forward(self, x):
            return torch.cond(
                x.sum() > 0, lambda x: self.left(x), lambda x: self.right(x).tanh(), (x,)
            )

    return {
        "fn": seeded(Router(), 10),
        "args": (ramp(3, 4) / 8,),
        "more_args": [(-ramp(3, 4) / 8,)],
    }


@case
def while_loop_reads_outer_tensors():
    """A loop's condition and body read tensors from outside the loop and create their own."""

    def fn(x, growth, limit):
        def more(n, x):
            return x.sum() < limit

        def step(n, x):
            return n + 1, x * growth + torch.ones(3)

        return torch.while_loop(more, step, (torch.zeros((), dtype=torch.int64), x))

    growth = T([2.0, 1.0, 1.5])
    return {
        "fn": fn,
        "args": (ramp(3), growth, T(60.0)),
        "more_args": [(ramp(3), growth, T(7.0)), (ramp(3), growth, T(900.0))],
    }


@case
def scan_linear_recurrence():
    """A scan returns its last carry and stacked outputs, forwards and in reverse."""

    def fn(h, xs, decay):
        def step(h, x):
            h = h * decay + x
            return h, h.sum()

        scan = torch._higher_order_ops.scan
        return (*scan(step, h, xs), *scan(step, h, xs, reverse=True))

    return {"fn": fn, "args": (ramp(3), rnd(57, 5, 3), T([0.5, -0.25, 1.0]))}


# ---- recurrent layers


@case
def gru_reset_gate_after_projection():
    """A GRU applies its reset gate after the hidden projection and that projection's bias."""
    return {"fn": seeded(nn.GRU(3, 4), 11), "args": (rnd(58, 5, 2, 3), rnd(59, 1, 2, 4))}


@case
def bidirectional_lstm_feature_order():
    """A bidirectional LSTM puts all forward features before all backward ones."""
    return {"fn": seeded(nn.LSTM(2, 3, bidirectional=True), 13), "args": (rnd(61, 4, 2, 2),)}


# ---- complex numbers


@case
def complex_divided_by_real():
    """A complex tensor stays complex when divided by, or dividing, an integer."""
    z = T([3 + 4j, -1.5 + 0.5j, -2j])
    return {"fn": lambda z, n: (z / 4, z / n, 2 / z), "args": (z, T([2, -3, 5]))}


@case
def rotary_embedding_as_complex_product():
    """Pairs of features viewed as complex numbers are rotated and viewed as real again."""

    def fn(x, angle):
        turn = torch.polar(torch.ones_like(angle), angle)
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * turn).flatten(-2)

    return {"fn": fn, "args": (rnd(62, 2, 3, 4), rnd(63, 3, 2))}


@case
def lookup_in_complex_buffer():
    """Rows of a stored complex table are gathered and concatenated."""

    class Phases(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", torch.complex(rnd(64, 5, 2), rnd(65, 5, 2)))

        def forward(self, i, j):
            return torch.view_as_real(torch.cat([self.table[i], self.table[j]], dim=1))

    return {"fn": Phases(), "args": (T([4, 0, 2]), T([1, 1, 3]))}
