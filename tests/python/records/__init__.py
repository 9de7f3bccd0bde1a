from records import (
    arrays,
    attention,
    elementwise,
    fft,
    linalg,
    losses,
    nn,
    normalization,
    numeric,
    ordering,
    pooling,
    products,
    quant,
    resampling,
    shapes,
    sparse,
    special,
    statistics,
)

_AREAS = [
    elementwise,
    arrays,
    shapes,
    ordering,
    special,
    statistics,
    products,
    linalg,
    nn,
    quant,
    sparse,
    normalization,
    attention,
    pooling,
    resampling,
    losses,
    numeric,
    fft,
]
RECORDS = [record for area in _AREAS for record in area.RECORDS]

# Public functions that do not map tensors to tensors, and the file that tests each.
TESTED_ELSEWHERE = {
    "core/test_dtypes.py": "astype bitcast can_cast finfo iinfo isdtype result_type",
    "core/test_tensor.py": "empty empty_like broadcast_shapes",
    "core/test_interop.py": "asarray from_dlpack",
    "transforms/test_gradients.py": "vjp jvp no_grad is_grad_enabled",
    "transforms/test_transforms.py": """
        grad value_and_grad jacobian hessian hvp custom_gradient Hook
    """,
    "transforms/test_vmap.py": "vmap",
    "transforms/test_custom_op.py": "custom_op",
    "transforms/test_trees.py": "register_tree",
    "transforms/test_checkpoint.py": "checkpoint",
    "transforms/test_control.py": "scan while_loop cond",
    "transforms/test_fuse.py": "fuse",
    "transforms/test_compile.py": "compile Compiled",
    "transforms/test_capture.py": "capture Graph",
    "core/test_controls.py": """
        set_memory_limit freeze_allocations set_deterministic is_deterministic profile
    """,
    "core/test_runtime.py": """
        devices device_info synchronize memory_stats reset_memory_stats empty_cache set_num_threads
        get_num_threads set_matmul_precision Stream Event
    """,
    "project/test_package.py": "add_library_folder loaded_libraries",
    "nn/test_distributed.py": """
        distributed.init distributed.Communicator distributed.Pending distributed.Mesh
        distributed.DataParallel
    """,
    "nn/test_sampling.py": "nn.sample",
    "nn/test_checkpoints.py": "quant.from_gptq quant.from_awq quant.from_mxfp4 quant.from_nvfp4",
    "core/test_blocks.py": """
        to_blocks from_blocks register_dtype BlockLayout BlockNumbers BitField
    """,
    "nn/test_weights.py": "nn.PackedWeight",
    "nn/test_quant.py": "quant.fp8_linear",
    "sparse/test_sparse.py": "sparse.from_scipy",
    "nn/test_sparse24.py": "sparse.Sparse24",
    "nn/test_optim.py": "optim.SGD optim.AdamW optim.clip_grad_norm",
    "nn/test_optimizers.py": "optim.Optimizer optim.Adam optim.Muon optim.LBFGS",
    "nn/test_module.py": "nn.Module nn.Sequential",
    "nn/test_layers.py": """
        nn.Linear nn.Embedding nn.Conv1d nn.Conv2d nn.Conv3d nn.ConvTranspose1d nn.ConvTranspose2d
        nn.LayerNorm nn.RMSNorm nn.GroupNorm nn.BatchNorm nn.Dropout nn.MultiheadAttention nn.LSTM
        nn.GRU
    """,
    "core/test_random.py": """
        random.Generator random.seed random.default_generator random.uniform random.normal
        random.integers random.categorical
    """,
    "core/test_distributions.py": """
        random.permutation random.bernoulli random.multinomial random.poisson random.binomial
        random.beta random.gamma random.exponential random.laplace random.chisquare
        random.standard_t random.f random.multivariate_normal random.wishart random.dirichlet
    """,
    "core/test_numeric.py": "allclose array_equal triu_indices random.choice",
    "core/test_quasirandom.py": "random.sobol random.halton random.latin_hypercube",
    "linalg/test_linalg.py": """
        linalg.LinAlgError linalg.matmul linalg.matrix_transpose linalg.tensordot linalg.vecdot
    """,
    "linalg/test_decompose.py": "decompose.CP decompose.Tucker decompose.TensorTrain",
    "sparse/test_iterative_solvers.py": """
        sparse.linalg.cg sparse.linalg.minres sparse.linalg.bicgstab sparse.linalg.cgs
        sparse.linalg.qmr sparse.linalg.gmres sparse.linalg.lgmres sparse.linalg.adaptive_gmres
        sparse.linalg.jacobi sparse.linalg.sor sparse.linalg.LinearOperator
        sparse.linalg.SolveResult
    """,
    "sparse/test_sparse_inverses.py": """
        sparse.linalg.splu sparse.linalg.spsolve sparse.linalg.spqr sparse.linalg.solve_triangular
        sparse.linalg.jacobi_preconditioner sparse.linalg.ilu sparse.linalg.ic sparse.linalg.amg
        sparse.linalg.colamd sparse.linalg.maximum_transversal sparse.linalg.structural_rank
        sparse.linalg.Inverse sparse.linalg.SparseLU sparse.linalg.SparseQR
    """,
    "sparse/test_sparse_eigenvalues.py": """
        sparse.linalg.eigsh sparse.linalg.eigs sparse.linalg.svds
    """,
    "io/test_safetensors.py": "io.save io.load",
    "io/test_gguf.py": "io.metadata",
    "io/test_loading.py": "io.describe io.TensorInfo",
}

# The shapes of their results depend on values, so they cannot be compiled.
READ_VALUES = {
    "argwhere",
    "bincount",
    "linalg.fractional_matrix_power",
    "linalg.funm",
    "linalg.logm",
    "linalg.signm",
    "linalg.sqrtm",
    "nonzero",
    "polynomial.polyroots",
    "sparse.from_dense",
    "sparse.SparseMatrix.__getitem__",
    # These do only if, as in their records, the pattern too is made in the compiled function.
    "sparse.SparseMatrix.__add__",
    "sparse.SparseMatrix.__matmul__",
    "sparse.SparseMatrix.__mul__",
    "sparse.SparseMatrix.__truediv__",
    "sparse.SparseMatrix.equilibrate",
    "sparse.SparseMatrix.prune",
    "sparse.SparseMatrix.row_norms",
    "sparse.SparseMatrix.to_csr",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
}

# Under `vmap`, each example's own 2:4 weight takes a kernel of its own.
MAPPED_ONE_BY_ONE = {"nn.linear 2:4", "sparse.matmul_2_4"}
