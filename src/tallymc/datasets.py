"""Example data, downloaded once and then kept in a cache.

The cache is the folder that the environment variable TALLYMC_CACHE names, or else the system's
usual place for caches.
"""

import os
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pooch

from tallymc.io.alignments import read_alignment
from tallymc.io.counts import read_counts

__all__ = ["load_cervical", "load_zika"]


class Download(NamedTuple):
    url: str
    sha256: str


CERVICAL = Download(
    "https://raw.githubusercontent.com/cran/NBLDA/"
    "0a74d48d7e4f3c3c438a533ba46e0ec6abcf7700/inst/extdata/cervical.txt",
    "da23d652c1f92d77fa3c7829a37ad170b71eee3098daaa1216a8b9223597167b",
)
ZIKA = Download(
    "https://raw.githubusercontent.com/albertopessia/Kpax3.jl/"
    "3fc598abf786f3d0bcf87af010193707dc0df063/tutorial/zika_dataset.fasta",
    "94c93a51c5adbec653faf4fb15c6e47ae32070380a6b15f5946fa8332bf70e53",
)


def load_cervical() -> tuple[pd.DataFrame, pd.Series]:
    """MicroRNA counts of 29 cervical tumours and their 29 matched normal tissues.

    The table is as the R package NBLDA distributes it. Samples N7 and T7 are a pair, and so on.

    Returns
    -------
    counts : DataFrame of shape (58, 714)
        Read counts, by sample and microRNA.
    labels : Series
        Each sample's class, "normal" or "tumour".

    Raises
    ------
    OSError
        If the file is not in the cache and cannot be downloaded.

    See Also
    --------
    tallymc.studies.simulate_transcriptome : Counts that need no download.

    References
    ----------
    Witten, Tibshirani, Gu, Fire and Lui (2010). Ultra-high throughput sequencing-based small RNA
    discovery and discrete statistical biomarker analysis in a collection of cervical tumours and
    matched controls. BMC Biology 8, 58. doi:10.1186/1741-7007-8-58

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.datasets.load_cervical()
    >>> counts.shape, labels["T7"]
    ((58, 714), 'tumour')
    """
    counts = read_counts(_fetch(CERVICAL))
    tissue = counts.index.str[0].map({"N": "normal", "T": "tumour"})
    return counts, pd.Series(tissue, index=counts.index, name="label")


def load_zika() -> pd.DataFrame:
    """An alignment of Zika virus polyproteins.

    The records are from NCBI, aligned by Alberto Pessia for the tutorial of Kpax3.

    Returns
    -------
    DataFrame of shape (75, 3425)
        Amino acids, by record and site. A record's name is "accession|country|date".

    Raises
    ------
    OSError
        If the file is not in the cache and cannot be downloaded.

    See Also
    --------
    tallymc.planted_clusters : An alignment that needs no download.

    References
    ----------
    Pessia and Corander (2018). Kpax3: Bayesian bi-clustering of large sequence datasets.
    Bioinformatics 34, 2132-2133. doi:10.1093/bioinformatics/bty056

    Examples
    --------
    >>> import tallymc as tm
    >>> tm.datasets.load_zika().shape
    (75, 3425)
    """
    return read_alignment(_fetch(ZIKA))


def _fetch(download: Download) -> Path:
    cache = Path(os.environ.get("TALLYMC_CACHE") or pooch.os_cache("tallymc")).expanduser()
    name = download.url.rpartition("/")[2]
    try:
        return Path(pooch.retrieve(download.url, download.sha256, fname=name, path=cache))
    except (OSError, ValueError) as error:
        cause = "its checksum was wrong" if type(error) is ValueError else "are you offline?"
        if isinstance(error, PermissionError):
            cause = "the cache cannot be written; set TALLYMC_CACHE to another folder"
        raise OSError(
            f"Could not download {name} ({cause}). "
            f"You can fetch {download.url} another way and save it as {cache / name}."
        ) from error
