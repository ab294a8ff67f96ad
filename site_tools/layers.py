"""The package's layers, from the top down: what each knows about, and its modules."""

LAYERS = {
    "use": ("fitted models", "explain plot storage saved demo"),
    "models": (
        "parameters",
        "base averaging decision_tree random_forest boosting causal tree_settings planting forest_fit forest_growth"
        " centring causal_fit boosted_fit boosting_plan boosting_run",
    ),
    "maths": (
        "fitted arrays",
        "weights similarity influence matrices sampling estimates neighbors stages newton_trees backward"
        " boosted_influence",
    ),
    "edges": ("users' data", "inputs answers cluster"),
    "kernels": ("arrays and scalars", "kernels splitting"),
    "ground": ("nothing", "criteria losses jit threads parameters user_code"),
}
