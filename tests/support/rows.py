"""Made-up result rows, for testing what reports do with them."""

from dataclasses import replace

from hsbench.results import CurvePoint, Row, SceneResult

SCENES = ("face", "flowers")


def scores(psnr):
    error = 10 ** (-psnr / 20)
    return {
        "psnr": psnr,
        "rmse": error,
        "mrae": 9 * error,
        "ssim": 1 - error,
        "sam": 400 * error,
        "sam_cube": 250 * error,
    }


def network(model, psnr=33.0, **changes):
    row = Row(
        model,
        "rgb",
        scores=scores(psnr),
        floor_psnr=30.0,
        params=1_080_000,
        madds=14_000_000_000,
        peak_memory_mb=512.0,
        latency_ms=12.5,
        cost_input="1x31x128x128",
        dataset="cave",
        data_digest="0123456789abcdef",
        test_scenes="; ".join(f"{scene}:512x512" for scene in SCENES),
        protocol="tcssa",
        preset="quick",
        steps=1000,
        batch_size=20,
        patch_size=64,
        lr=4e-4,
        loss="l1",
        seed=0,
        device="NVIDIA H100",
        dtype="float32",
        backend="reference",
        command="hsbench run --dataset cave",
        scenes=[SceneResult(scene, "512x512", scores(psnr + i - 0.5)) for i, scene in enumerate(SCENES)],
    )
    return replace(row, **changes)


def floor(psnr=30.0, **changes):
    untrained = {"steps": None, "batch_size": None, "patch_size": None, "lr": None, "loss": ""}
    return network(
        "regression", psnr, **{"kind": "floor", "params": 620, "madds": 10**7, **untrained, **changes}
    )


def failure(model, reason="out of memory", **changes):
    unmeasured = dict.fromkeys(["params", "madds", "peak_memory_mb", "latency_ms"])
    return network(model, status="failed", reason=reason, scores={}, scenes=[], **unmeasured, **changes)


def profile(model, **changes):
    no_data = {
        "dataset": "",
        "data_digest": "",
        "test_scenes": "",
        "protocol": "",
        "preset": "",
        "steps": None,
    }
    return network(model, scores={}, scenes=[], **no_data, **changes)


def curve(steps=1000, points=10):
    return [CurvePoint(steps * i // points, 0.3 / i, 4e-4, 30 - 9 / i) for i in range(1, points + 1)]
