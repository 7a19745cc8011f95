"""Estimator and parameter names that the interpreter and the tracer both recognise."""

# Fitting these stores nothing about the data except, at most, the set of categories.
STATELESS_TRANSFORMERS = frozenset(
    """LabelEncoder OneHotEncoder OrdinalEncoder LabelBinarizer MultiLabelBinarizer BinaryEncoder Normalizer
    Binarizer PolynomialFeatures FunctionTransformer HashingVectorizer FeatureHasher DictVectorizer
    HashingEncoder MissingIndicator RBFSampler AdditiveChi2Sampler SkewedChi2Sampler GaussianRandomProjection
    SparseRandomProjection TransactionEncoder StringIndexer VectorAssembler make_column_selector
    ImageDataGenerator""".split()  # noqa: SIM905
)

# Changing one of these parameters is not hyperparameter tuning.
NON_TUNING_PARAMS = frozenset(
    """random_state seed n_jobs nthread verbose verbosity silent name memory callbacks max_iter
    probability""".split()  # noqa: SIM905
)
