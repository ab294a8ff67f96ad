"""The package's layers, from the top down: what each knows about, and its modules. Each imports only later ones."""

LAYERS = {
    "use": ("fitted models", "demo warmup plot explain"),
    "models": ("parameters", "adopt boosting causal survival random_forest decision_tree models shipping"),
    "fits": ("settings and training data", "effects boost forest fitted"),
    "targets": ("neighbours", "targets"),
    "neighbourhoods": ("partitions and training data", "weights"),
    "partitions": ("arrays", "exact trees"),
    "edges": ("users' data and files", "data storage"),
    "ground": ("nothing", "losses criteria support runtime"),
}
