"""One small corpus with its photos, written as each toolkit distributes its own."""

import csv
import io
import json
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

from mmt.trial.demo import draw_scenes
from tests.toys import write_lines

SIZES = {"train": 24, "val": 5, "test": 6}
BOX = (3, 2, 10, 8)


def pairs(split):
    return [scene.captions() for scene in draw_scenes(SIZES[split], split)]


def ids(split):
    return [str(100 * SIZES[split] + row) for row in range(SIZES[split])]


def photo(name, framed=False):
    """A PNG that only this name has. If `framed`, it lies at BOX in a larger one."""
    random = np.random.default_rng(int(name))
    picture = Image.fromarray(random.integers(256, size=(BOX[3], BOX[2], 3), dtype=np.uint8))
    if framed:
        inner, picture = picture, Image.new("RGB", (20, 16), "red")
        picture.paste(inner, BOX[:2])
    picture.save(file := io.BytesIO(), "png")
    return file.getvalue()


def photos(framed=False):
    return {f"{name}.png": photo(name, framed) for split in SIZES for name in ids(split)}


def write_folder(path, files):
    for name, data in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(data)
    return path


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def write_tar(path, files):
    with tarfile.open(path, "w" if path.suffix == ".tar" else f"w:{path.suffix[1:]}") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


def write_sides(root, template, names=SIZES, change=lambda line: line):
    for split, name in zip(SIZES, names, strict=True):
        for language, lines in zip(("en", "de"), zip(*pairs(split), strict=True), strict=True):
            write_lines(root / template.format(name, language), map(change, lines))


def rows(split):
    both = zip(ids(split), pairs(split), strict=True)
    return [{"image": f"{name}.png", "en": en, "de": de} for name, (en, de) in both]


def plain(root, template="{}.{}", names=SIZES, lists="image_splits/{}.txt"):
    write_sides(root, template, names)
    for split in SIZES:
        write_lines(root / lists.format(split), [row["image"] for row in rows(split)])
    write_folder(root / "images", photos())


def fairseq(root):
    plain(root, "{}.en-de.{}", ["train", "valid", "test"])


def three_am(root):
    plain(root, lists="images-{}.txt")


def tsv_and_zip(root):
    for split in SIZES:
        lines = ["\t".join(row.values()) for row in rows(split)]
        write_lines(root / f"{split}.tsv", ["Image\tEnglish\tGerman", *lines])
    write_zip(root / "images.zip", {f"all/{name}": data for name, data in photos().items()})


def named_columns_and_tar(root):
    for split in SIZES:
        with (root / f"{split}.csv").open("w", encoding="utf-8-sig", newline="") as file:
            table = [["file", "from", "to"], *(row.values() for row in rows(split))]
            csv.writer(file, delimiter=";", quoting=csv.QUOTE_ALL).writerows(table)
    write_tar(root / "pictures.tar", photos())
    columns = "columns: {en: from, de: to, image: file}"
    write_lines(root / "corpus.yaml", [columns, "photos: pictures.tar"])


def json_lines_and_packed_tar(root):
    for split in SIZES:
        objects = ({"img": row.pop("image"), "translation": row} for row in rows(split))
        write_lines(root / f"{split}.jsonl", map(json.dumps, objects))
    write_tar(root / "photos.tar.gz", dict(reversed(photos().items())))


def parquet(root):
    """In shards, and with the one name that `datasets` gives all photos that had none."""
    (root / "data").mkdir()
    for split, name in zip(SIZES, ["train", "validation", "test"], strict=True):
        table = [
            row | {"image": {"bytes": photo(number), "path": "image.png"}}
            for number, row in zip(ids(split), rows(split), strict=True)
        ]
        for shard, part in enumerate([table[:3], table[3:]]):
            path = root / f"data/{name}-{shard:05}-of-00002.parquet"
            pq.write_table(pa.Table.from_pylist(part), path)


def visual_genome(root):
    for split, name in zip(SIZES, ["train", "dev", "test"], strict=True):
        both = zip(ids(split), pairs(split), strict=True)
        lines = ["\t".join([number, *map(str, BOX), *pair]) for number, pair in both]
        write_lines(root / f"german-visual-genome-{name}.txt", lines)
    write_folder(root / "german-visual-genome.images", photos(framed=True))


WITH_PHOTOS = [
    fairseq,
    three_am,
    tsv_and_zip,
    named_columns_and_tar,
    json_lines_and_packed_tar,
    parquet,
    visual_genome,
]


def write_vit(folder):
    """A real ViT, tiny and untrained."""
    import transformers as hf

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = hf.ViTConfig(**sizes, intermediate_size=8, image_size=8, patch_size=4)
    config.initializer_range = 0.5
    torch.manual_seed(0)
    hf.ViTModel(config, add_pooling_layer=False).save_pretrained(folder)
    hf.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(folder)
    return folder


def vatex(root):
    (root / "features_i3d").mkdir()
    english, chinese = [en for en, _ in pairs("train")[:10]], [f"{n}只猫" for n in range(10)]
    for part, split in {"training": "val", "validation": "test"}.items():
        videos = [{"videoID": name, "enCap": english, "chCap": chinese} for name in ids(split)[:2]]
        (root / f"vatex_{part}_v1.0.json").write_text(json.dumps(videos))
        for name in ids(split)[:2]:
            frames = np.random.default_rng(int(name)).random((1, 3, 4), np.float32)
            np.save(root / f"features_i3d/{name}.npy", frames)
