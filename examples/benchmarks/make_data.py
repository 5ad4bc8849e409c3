"""Build the DATA folder that the benchmarks read, from the public sources.

    python examples/benchmarks/make_data.py DATA [--downloads FOLDER] [--only NAME ...]

A source's file is downloaded unless it is in the downloads folder. If that fails, the script gives
the address and the name to save the file under, builds the other files, and exits with 1. Files
that DATA already holds are kept, so run it again to finish. It needs the `benchmarks` extra.
Allow about two hours on one CPU core to embed 130,000 images; a CUDA device is used if present.

Sources and licences
  mnist             MNIST (LeCun, Cortes and Burges; CC BY-SA 3.0, according to Keras).
  cifar10, cifar10_jpeg, cifar10_sharp, cifar100, cifar100n_part
                    CIFAR-10 and CIFAR-100 (Krizhevsky, 2009; no licence seen), with crowd workers'
                    labels from CIFAR-10N and CIFAR-100N (Wei et al., 2022; CC BY-NC 4.0).
  news              AG News (Gulli; Zhang et al., 2015), with crowd workers' labels from
                    hhf-hd/NoisyAG-News (MIT): its 10,000 "Med" validation rows, and the test rows.
  annthyroid, shuttle, tables
                    ADBench (Han et al., 2022; BSD-2-Clause), which collects others' tables.
  annotators_music  Music genres with crowd workers' labels (Rodrigues et al., 2013; no licence
                    seen). The label to train on is one worker's answer, drawn at random.
  topics_african    Hausa and Yoruba headlines, labelled by people and by rules (Hedderich et al.,
                    2020; no licence seen).
  The encoders      facebook/dinov2-small and sentence-transformers/all-MiniLM-L6-v2 (Apache-2.0).

The files behind the published figures were made before this script, which has been tested on small
stand-ins and not on the downloads themselves. Its files can differ from those in these ways:
  - Features need not be equal to the last bit. On a few dozen rows, a column's correlation with
    the published one averages 0.998 or more.
  - In the published news.npz, columns 127 and 223 hold only -127 and 127, about 16 times the spread
    of the others. Here they are standardised like the rest, which can move any figure on news.
  - cifar100.npz is in CIFAR's order, and the published one was shuffled. So other rows are sampled
    and get injected noise. cifar100n_part.npz fits only the cifar100.npz that this script builds.
  - The JPEG images have the same quality setting, but their pixels differ by 0.7 of 255 on average.
  - tables.npz keeps 8,000 random rows of campaign, celeba and skin, which may be other rows.
  - The workers of annotators_music.npz may be in another order, and so other answers be drawn.
  - Only MNIST, CIFAR and CIFAR-10N are checked against a digest. Other sources can change unseen.

T-Finance and Clothing1M are not built: examples/paper reads them as they are published.
"""

import argparse
import pickle
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from _data_files import BUILDERS, Arrays, Inputs

# What a failed download raises, and the readers of a file that is damaged or is some other file.
_SOURCE_ERRORS = (
    *(OSError, EOFError, KeyError, RuntimeError, ValueError),
    *(pickle.UnpicklingError, tarfile.TarError, zipfile.BadZipFile),
)


def write(content: Arrays | pd.DataFrame, path: Path) -> None:
    """The file gets its name only when it is whole, since a later run would keep it."""
    unfinished = path.with_name(f"unfinished-{path.name}")
    if path.suffix == ".npz":
        np.savez_compressed(unfinished, **content)
    elif path.suffix == ".csv":
        content.to_csv(unfinished, index=False)
    else:
        content.to_json(unfinished, orient="records", lines=True, force_ascii=False)
    unfinished.replace(path)


def main(arguments: list[str] | None = None) -> int:
    names = {file: file.partition(".")[0] for file in BUILDERS}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder to fill")
    parser.add_argument("--downloads", type=Path, metavar="FOLDER", help="default: DATA/downloads")
    parser.add_argument("--only", nargs="+", choices=sorted({*names.values()}), metavar="NAME")
    encoder = {"metavar": "MODEL", "help": "a name or a folder; default: %(default)s"}
    parser.add_argument("--image-encoder", default="facebook/dinov2-small", **encoder)
    parser.add_argument(
        "--text-encoder", default="sentence-transformers/all-MiniLM-L6-v2", **encoder
    )
    options = parser.parse_args(arguments)
    downloads = options.downloads or options.data / "downloads"
    if downloads.resolve() == options.data.resolve():
        parser.error("--downloads must not be DATA itself, as each has its own mnist.npz")
    inputs = Inputs(downloads, options.image_encoder, options.text_encoder)

    options.data.mkdir(parents=True, exist_ok=True)
    failed = []
    for file, build in BUILDERS.items():
        if options.only and names[file] not in options.only:
            continue
        path = options.data / file
        if path.exists():
            print(f"Keeping {path}; delete it to build it again.")
            continue
        print(f"Building {path}", flush=True)
        try:
            write(build(inputs), path)
        except _SOURCE_ERRORS as error:
            print(f"{file} failed with {type(error).__name__}:\n{error}", file=sys.stderr)
            failed.append(file)
    if failed:
        print(
            f"Not built: {', '.join(failed)}. Add or replace their sources in {downloads}, and run "
            "this again.",
            file=sys.stderr,
        )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
