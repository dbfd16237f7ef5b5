import pytest
import torch
import torch.nn.functional as F

from harness import matches_eager, randn


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.float32, torch.complex64])
def test_unfold_and_fold(dtype):
    def there_and_back(x):
        results = []
        for image, kernel, dilation, padding, stride in [
            (x, 3, 1, 1, 1),
            (x[0], (2, 3), (3, 1), (0, 4), (2, 3)),
            (x[:0], 2, 1, 0, 2),
        ]:
            columns = F.unfold(image, kernel, dilation, padding, stride)
            results += columns, F.fold(columns, (7, 6), kernel, dilation, padding, stride)
        return results

    matches_eager(there_and_back, randn(2, 3, 7, 6, dtype=dtype))
