import hashlib
import os
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]

# numba's cache misses an edit to a callee in another file, so key it on all the compiled sources.
sources = (path.read_bytes() for path in sorted((ROOT / "src").rglob("*.py")))
digest = hashlib.sha256(
    b"".join(text for text in sources if b"numba" in text or b"tallymc.sampling.compiled" in text)
).hexdigest()
os.environ.setdefault("NUMBA_CACHE_DIR", str(ROOT / ".pytest_cache" / "numba" / digest[:16]))
os.environ.setdefault("MPLBACKEND", "Agg")
# The tests run in parallel, and BLAS's own threads would only fight them for the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    if "TALLYMC_DATA" not in os.environ:
        pytest.skip("needs the real data sets: set TALLYMC_DATA to their folder")
    return Path(os.environ["TALLYMC_DATA"]).resolve()
