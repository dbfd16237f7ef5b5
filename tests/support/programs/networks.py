"""Programs of layers, large enough to reach the CPU kernels, and of whatever these may fuse."""

import math

import torch

from programs.draft import Draft


class Network(Draft):
    steps = 14

    def start(self):
        self.is_image = self.chance(0.5)
        self.dtype = self.pick(*[torch.float32] * 3, torch.bfloat16)
        if self.route.differentiates:  # In bfloat16, a ReLU often falls on the other side of 0.
            self.dtype = torch.float32
        sizes = [self.pick(3, 8, 17, 32, 48), self.pick(5, 12, 16), self.pick(8, 13, 24)]
        if not self.is_image:
            sizes = [self.pick(1, 7, 16, 33), self.pick(16, 32, 66)]
        for _ in range(2):
            x = torch.randn(self.batch if self.inputs else self.first_batch(), *sizes)
            self.add_input((x + self.pick(0, 0, 0, 10)).to(self.dtype))

    def first_batch(self):
        self.batch = self.pick(2, 3) if self.route.varies else self.pick(1, 2, 3)
        return self.batch

    def suits(self, value):
        return value.dim() >= 2 and value.dtype == self.dtype and value.abs().max() < 1000

    def weight(self, *shape, terms=1):
        return self.add_weight((torch.randn(shape) / math.sqrt(terms)).to(self.dtype))

    def optional(self, *shape):
        return self.weight(*shape) if self.chance(0.6) else None

    def matrix(self, *shape, terms):
        if self.route.differentiates or self.chance(0.85):
            return self.weight(*shape, terms=terms)
        stored = self.add_weight(torch.randint(-128, 128, shape, dtype=torch.int8))
        scale = self.weight(shape[0], *[1] * (len(shape) - 1), terms=terms * 100**2)
        return f"({stored}.to(x0.dtype) * {scale})"

    def alike(self, v):
        shape = self.values[v].shape
        return self.random.choice([name for name in self.names if self.values[name].shape == shape])

    def arithmetic(self, v):
        shape, u = self.values[v].shape, self.alike(v)
        channel = 1 if self.is_image else len(shape) - 1
        other = self.pick(
            lambda: u,
            lambda: self.pick(0.5, 2.0, -0.3, 3),
            lambda: f"{u}.mean({self.random.randrange(len(shape))}, keepdim=True)",
            lambda: f"{u}.flip(-1)",
            *[lambda: self.weight(*[n if d == channel else 1 for d, n in enumerate(shape)])] * 2,
        )()
        return self.pick(
            f"{v} + {other}", f"{v} * {other}", f"{other} - {v}", f"{v} / (abs({other}) + 1)"
        )

    def activation(self, v):
        smooth = ["sigmoid", "gelu", "silu", "tanh", "softplus", "mish", "elu"]
        kinked = ["relu", "relu", "relu6", "hardswish", "hardsigmoid", "leaky_relu"]
        return self.pick(
            f"F.{self.pick(*smooth)}({v})",
            f"F.{self.pick(*kinked)}({v})",
            f"F.gelu({v}, approximate='tanh')",
            f"{self.alike(v)} * {v}.sigmoid()",
            f"{v} * F.relu6({v} + 3) / 6",
        )

    def convolution(self, v):
        channels = self.values[v].shape[1]
        features, taps = self.pick(4, 16, 32, 40, channels), self.pick(1, 3, 3, 3, 5)
        groups = self.pick(1, 1, 1, channels, math.gcd(channels, 4))
        features = features if groups == 1 else channels
        terms, stride = channels // groups * taps**2, self.pick(1, 1, 2)
        rest = f"{self.optional(features)}, {stride}, {self.pick(taps // 2, taps // 2, 0)}"
        if self.chance(0.15):
            weight = self.weight(channels, features // groups, taps, taps, terms=terms)
            return f"F.conv_transpose2d({v}, {weight}, {rest}, groups={groups})"
        weight = self.matrix(features, channels // groups, taps, taps, terms=terms)
        return f"F.conv2d({v}, {weight}, {rest}, {self.pick(1, 1, 1, 2)}, {groups})"

    def spatial(self, v):
        channels = self.values[v].shape[1]
        affine = f"{self.optional(channels)}, {self.optional(channels)}"
        statistics = f"{self.weight(channels)}.detach(), {self.weight(channels)}.detach().abs() + 1"
        return self.pick(
            f"F.batch_norm({v}, {statistics}, {affine})",
            f"F.batch_norm({v}, None, None, {affine}, True, eps=0.01)",
            f"F.group_norm({v}, {math.gcd(channels, 4)}, {self.weight(channels)}, None, 0.01)",
            f"F.max_pool2d({v}, 3, 2, 1)",
            f"F.avg_pool2d({v}, 2)",
            f"F.adaptive_avg_pool2d({v}, {self.pick(1, 3)})",
            f"F.interpolate({v}, scale_factor=2, mode='{self.pick('nearest', 'bilinear')}')",
            f"F.pixel_shuffle({v}, 2)",
            f"{v} * {v}.mean((2, 3), keepdim=True).sigmoid()",
        )

    def product(self, v):
        terms, columns = self.values[v].shape[-1], self.pick(1, 7, 16, 33, 64)
        matrix = self.matrix(columns, terms, terms=terms)
        return self.pick(
            *[f"F.linear({v}, {matrix}, {self.optional(columns)})"] * 3,
            f"{v} @ {self.weight(terms, columns, terms=terms)}",
            f"{v} @ {self.alike(v)}.mT / {terms}",
        )

    def rows(self, v):
        length, dim = self.values[v].shape[-1], self.pick(-1, -1, -2, 0)
        return self.pick(
            f"F.layer_norm({v}, [{length}], {self.optional(length)}, None, 0.01)",
            f"{v} * ({v}.pow(2).mean(-1, keepdim=True) + 0.01).rsqrt()",
            f"{v}.softmax({dim})",
            f"{v}.log_softmax({dim})",
            f"{v} - {v}.{self.pick('mean', 'logsumexp')}({dim}, keepdim=True)",
            f"{v} * {v}.var({dim}, correction=0, keepdim=True)",
            f"{v} + ({v} * {self.alike(v)}).mean({dim}, keepdim=True)",
            f"{v}.cumsum({dim}) / 4",
        )

    def attention(self, v):
        terms, heads, depth = self.values[v].shape[-1], self.pick(1, 2, 3), self.pick(8, 16, 20)
        projected = (
            f"F.linear({v}, {self.weight(heads * depth, terms, terms=terms)})" for _ in range(3)
        )
        q, k, w = (
            self.write(f"{p}.unflatten(-1, ({heads}, -1)).transpose(1, 2)") for p in projected
        )
        if not (q and k and w):
            return v
        if self.chance(0.4):
            turned = f"torch.cat((-{q}[..., {depth // 2}:], {q}[..., :{depth // 2}]), -1)"
            q = self.write(f"{q} * {self.weight(depth)} + {turned} * {self.weight(depth)}") or q
        bias = self.weight(self.values[k].shape[-2])
        attended = self.pick(
            f"F.scaled_dot_product_attention({q}, {k}, {w}, is_causal={self.chance(0.5)})",
            f"F.scaled_dot_product_attention({q}, {k}, {w}, {bias}[None])",
            f"(({q} @ {k}.mT * {depth**-0.5} + {bias}).softmax(-1) @ {w})",
        )
        return f"{attended}.transpose(1, 2).flatten(2)"

    def step(self):
        v = self.recent()
        layers = [self.product] * 3 + [self.attention, self.rows, self.rows]
        if self.is_image and self.values[v].dim() == 4:
            layers = [self.convolution] * 4 + [self.spatial] * 3 + [self.rows]
        self.write(self.pick(*layers, *[self.arithmetic, self.activation] * 2, self.view)(v))

    @staticmethod
    def difference(got, eager, precise):
        """`precise` has the float64 result, and one for inputs that are off by a rounding.

        hlow may be 16 times as far from the first as eager or the second is, since the largest of
        a few errors varies that much, plus 64 roundings of the largest element in float32.
        """
        truth, nudged = precise
        noise = max((eager - truth).abs().max(), (nudged - truth).abs().max())
        error = (got - truth).abs().max()
        if not error <= 16 * noise + 2**-18 * max(truth.abs().max(), 1):
            return f"off by {error:.3g}, where eager is by {noise:.3g} of {truth.abs().max():.3g}"
        return None
