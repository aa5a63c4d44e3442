"""From a collection of files to the scaled, cached scenes that one task needs."""

from dataclasses import replace

import numpy as np

from hsbench.data.cache import Entry, Facts, cached, prune
from hsbench.data.cube import content_digest, format_shape
from hsbench.data.dataset import Dataset, Scene
from hsbench.data.files import file_error, reading, some_of
from hsbench.data.responses import Response
from hsbench.data.rgb_input import describe_rgb_input, rgb_input
from hsbench.data.scaling import MINMAX
from hsbench.data.sources import Collection, Source
from hsbench.data.wavelengths import CASSI_28, resample
from hsbench.progress import track

_CASSI_TEST_SIZE = 256


def prepare(collection: Collection, task: str, response: Response | None) -> Dataset:
    """Every source must have a side. One cube at a time is in memory."""
    rgb_source = describe_rgb_input(collection, response) if task == "rgb" else ""
    standard_cassi = task == "cassi" and collection.standard_cassi
    prune()
    read: list[tuple[Source, Entry]] = []
    scenes: dict[str | None, list[Scene]] = {"train": [], "test": []}
    for source in track(collection.sources, f"Reading {collection.name}"):
        cube = _scaled_cube(source)
        if standard_cassi and cube.facts["wavelengths"] != list(CASSI_28):
            cube = _standard_cassi_bands(cube)
        read.append((source, cube))
        _check_bands(collection, source, cube, *read[0])
        scene = Scene(source.name, (cube.shape[1], cube.shape[2]), cube.facts["digest"], cube.file)
        if task == "rgb":
            rgb = rgb_input(source, cube, response)
            scene = replace(scene, rgb_file=rgb.file, rgb_digest=rgb.facts["digest"])
        scenes[source.side].append(scene)
    _refuse_content_on_both_sides(read)

    listed = (cube.facts["wavelengths"] for _, cube in read)
    croppable = all(min(scene.size) >= _CASSI_TEST_SIZE for scene in scenes["test"])
    return Dataset(
        collection.name,
        task,
        bands=read[0][1].shape[0],
        wavelengths=next((tuple(wavelengths) for wavelengths in listed if wavelengths), None),
        train=tuple(scenes["train"]),
        test=tuple(scenes["test"]),
        protocol="mst" if task == "cassi" else collection.rgb_protocol,
        scaling=_describe_scaling(collection.sources),
        rgb_source=rgb_source,
        mask_file=collection.mask_file,
        test_size=_CASSI_TEST_SIZE if standard_cassi and croppable else None,
        generated=collection.generated,
        notes=(*collection.notes, *_note_sizes(collection, read), *_note_negatives(read)),
    )


def _scaled_cube(source: Source) -> Entry:
    def make() -> tuple[np.ndarray, Facts]:
        cube = source.read()
        facts = {
            "digest": content_digest(cube.data),
            "wavelengths": None if cube.wavelengths is None else cube.wavelengths.tolist(),
            "negative_share": np.count_nonzero(cube.data < 0) / cube.data.size,
        }
        with reading(source.files[0]):
            return source.scaling.apply(cube.data), facts

    return cached(f"cube {source.name} {source.scaling.description} {source.options}", source.files, make)


def _standard_cassi_bands(cube: Entry) -> Entry:
    facts = cube.facts | {"wavelengths": list(CASSI_28)}
    return cached("28 bands", [cube.file], lambda: (resample(cube.as_cube(), CASSI_28).data, facts))


def _check_bands(
    collection: Collection, source: Source, cube: Entry, first_source: Source, first: Entry
) -> None:
    bands, file = cube.shape[0], source.files[0]
    if collection.bands not in (None, bands):
        raise file_error(
            f"has {bands} bands, not {collection.name}'s {collection.bands}; use --dataset DIR", file
        )
    if bands != first.shape[0]:
        raise file_error(
            f"has {bands} bands but {first_source.name} has {first.shape[0]}; all scenes need the same", file
        )
    own, others = cube.facts["wavelengths"], first.facts["wavelengths"]
    if own and others:
        offset = np.abs(np.subtract(own, others)).max()
        if offset > np.ptp(others) / max(bands - 1, 1) / 2:  # half the spacing of the bands
            raise file_error(
                f"its bands lie up to {offset:g} nm from {first_source.name}'s; resample it",
                file,
            )


def _refuse_content_on_both_sides(read: list[tuple[Source, Entry]]) -> None:
    training = {cube.facts["digest"]: source for source, cube in read if source.side == "train"}
    for source, cube in read:
        if source.side == "test" and (twin := training.get(cube.facts["digest"])):
            raise file_error(
                f"test scene {source.name} has the same content as training scene {twin.name}; "
                "no scene may be on both sides, so remove one",
                source.files[0],
            )


def _describe_scaling(sources: list[Source]) -> str:
    rules = {source.side: source.scaling.description for source in sources}
    if len(set(rules.values())) == 1:
        return rules["test"]
    return "; ".join(f"{side}: {rule}" for side, rule in rules.items())


def _note_sizes(collection: Collection, read: list[tuple[Source, Entry]]) -> list[str]:
    published = collection.published_size
    sizes = [format_shape(cube.shape[1:]) for _, cube in read if cube.shape[1:] != published]
    if published is None or not sizes:
        return []
    found = some_of(sorted(set(sizes)))
    return [
        f"{len(sizes)} of the {len(read)} scenes are thinned or resized to {found} from "
        f"the published {format_shape(published)}, so scores are not comparable with published tables."
    ]


def _note_negatives(read: list[tuple[Source, Entry]]) -> list[str]:
    shares = [cube.facts["negative_share"] for source, cube in read if source.scaling is MINMAX]
    if not any(shares):
        return []
    return [
        f"Negative values were set to 0 in {np.count_nonzero(shares)} of the {len(read)} scenes "
        f"(up to {100 * max(shares):.2g} % of a scene's values)."
    ]
