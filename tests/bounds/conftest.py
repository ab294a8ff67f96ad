"""These tests mean something only when kernels check their indices: `NUMBA_BOUNDSCHECK=1 pytest tests/bounds`."""

import numba

collect_ignore_glob = [] if numba.config.BOUNDSCHECK else ["test_*.py"]
