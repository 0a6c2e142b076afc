"""``gtl bench`` from a checkout, and the tables of docs/results/kernels.md.

In benchmarks/results, these wrote the files. The first graph is Los Angeles's roads, and the second file has the meshes
of a flow simulation. Neither is in the repository: without them you get all other rows.

    gtl bench metr_la_week.npz --no-compiled --out kernels.csv --sweeps targets nodes scaling degree graphon orders \\
        channels layer filter batches training network
    gtl bench --meshes wakes-train.npz --sweeps filter batches network --no-compiled --out kernels-meshes.csv
    gtl bench --sweeps targets --no-compiled --threads 2 --out kernels-2-threads.csv
    gtl bench --sweeps nodes --out kernels-compiled.csv
    MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000 \\
        gtl bench --sweeps targets --no-compiled --out kernels-kept-memory.csv

The last stops the C library from returning freed memory, since a virtual machine may take it back, and touching it
again is slow. ``products`` writes kernels-products.csv, and ``tables`` fills in the page.
"""
