"""---
title: Reference
from: markdown-smart
description: Every public name. `help()` shows the same text.
---"""

import treeweights_nb as tw
from site_tools.reference import describe, describe_classes, describe_module
from treeweights_nb import adopt, explain, plot
from treeweights_nb.effects.targeting import Ranking

print(
    "Throughout, *n* counts training rows, *m* queries and *d* columns. A *table* is an array, a list or a frame.\n"
)
print(
    describe_classes(
        [
            tw.DecisionTree,
            tw.RandomForest,
            tw.GradientBoosting,
            tw.CausalForest,
            tw.SurvivalForest,
            adopt.AdoptedForest,
            adopt.AdoptedBooster,
        ],
        "Shared methods",
    )
)
print(describe_classes([Ranking], ""))
print("\n## Adopting\n\n" + describe("from_model", tw.from_model))
print("\n## Loading\n\n" + describe("load", tw.load))
print(describe_module(explain, "Explaining"))
print(describe_module(plot, "Plots"))
print(describe_classes([tw.Criterion, tw.ClassCriterion], "Methods of a criterion"))
print(describe_classes([tw.Loss], ""))
print(describe_classes([tw.Target], ""))
