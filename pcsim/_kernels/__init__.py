"""Hand-written vector kernels: small dense algebra, and the Kalman steps in place. Import them only from here."""

# ruff: noqa: F401
from pcsim._kernels.lanes import WIDTH, load, mix, store
from pcsim._kernels.roots import (
    FAST,
    ZERO,
    across,
    add_scaled,
    beside,
    clear,
    copy_columns,
    cut,
    dot,
    exact_product,
    narrow,
    padded_zeros,
    paste,
    product,
    spreads,
    triangularise,
    unchanged,
    whole_lanes,
)
from pcsim._kernels.rows import VECTOR_BYTES, sum_rows
from pcsim._kernels.workspace import (
    Workspace,
    as_noted,
    conclude,
    move,
    new_workspace,
    note,
    observe,
    root_and_flat,
    shift,
    show,
    spend,
)
