import pytest
import torch

from hsbench.cost.memory import peak_memory_mb


def megabytes(count, device):
    return torch.zeros(count * 1_000_000, dtype=torch.uint8, device=device)


def test_peak_is_what_is_held_at_once(device):
    earlier = megabytes(7, device)

    def work():
        kept = megabytes(2, device)
        for size in (3, 5, 1):
            megabytes(size, device)
        return kept.add_(earlier[:1]).view(2, -1)

    assert peak_memory_mb(work, device) == pytest.approx(2 + 5, abs=1e-3)


def test_earlier_work_changes_nothing(device):
    layer, image = torch.nn.Conv2d(3, 8, 3).to(device), torch.rand(1, 3, 64, 64, device=device)
    first = peak_memory_mb(lambda: layer(image), device)
    peak_memory_mb(lambda: megabytes(20, device), device)
    assert peak_memory_mb(lambda: layer(image), device) == first >= 8 * 62 * 62 * 4 / 1e6


def test_measuring_is_quiet(device, capfd, recwarn):
    earlier = [megabytes(1, device)]
    assert peak_memory_mb(earlier.clear, device) == 0
    assert capfd.readouterr() == ("", "")
    assert not recwarn
