import pytest

from hsbench.errors import InputError
from hsbench.report import write_report
from hsbench.report.kernels import write_kernel_report
from hsbench.results import save_rows
from support.rows import profile

HEADER = (
    "format_version,hardware,work,size,dtype,tf32,provider,cuda_graphs,median_ms,p20_ms,p80_ms,"
    "call_overhead_ms,peak_memory_mb,ceiling_share,versions"
)


def benchmark_file(path, *timings, hardware="H100"):
    lines = [
        f"1,{hardware},cssa,512,float32,False,{provider},{graphs},{ms},{ms},{ms},,64,0.5,torch 2"
        for provider, graphs, ms in timings
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join([HEADER, *lines]))
    return path


def test_wins_and_losses_are_between_like_timings(tmp_path):
    plain = [("hsbench", False, 2), ("eager", False, 20), ("compile", False, 1)]
    write_kernel_report(
        benchmark_file(tmp_path / "h100.csv", *plain, ("hsbench", True, 1), ("eager", True, 4))
    )
    page = (tmp_path / "h100.md").read_text(encoding="utf-8")
    assert "| cssa | 512 | float32 |  | 10.0× | slower: 0.500× | 2.00 | 64.0 | 50.0 |" in page
    assert "| cssa | 512 | float32 | yes | 4.00× | – | 1.00 |" in page
    assert "(h100.png)" in page
    assert {path.suffix for path in tmp_path.iterdir()} == {".csv", ".md", ".png", ".pdf"}


def test_a_report_takes_benchmarks_from_any_folder_and_keeps_devices_apart(tmp_path):
    save_rows(tmp_path / "profile", [profile("a")])
    benchmark_file(tmp_path / "kernels/a.csv", ("hsbench", False, 2))
    benchmark_file(tmp_path / "kernels/b.csv", ("eager", False, 20), hardware="A40")
    (tmp_path / "kernels/other.csv").write_text("a,b\n1,2\n")
    write_report(tmp_path / "out", [tmp_path / "profile", tmp_path / "kernels"])
    page = (tmp_path / "out/report.md").read_text(encoding="utf-8")
    assert "## Kernel speed-ups on H100" in page
    assert "## Kernel speed-ups on A40" in page
    assert "10.0×" not in page


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n1,", "\n2,", "upgrade hsbench"),
        ("work", "job", "no column 'work'"),
        ("False,2", "False,0", "not a time"),
    ],
)
def test_a_bad_file_is_named(old, new, message, tmp_path):
    path = benchmark_file(tmp_path / "h100.csv", ("hsbench", False, 2))
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=rf"h100\.csv.*{message}"):
        write_kernel_report(path)
