"""---
title: Reference
description: Every public name. `help()` shows the same text.
---"""

import treeweights_nb as tw
from site_tools.reference import describe_classes

print("Throughout, *n* counts training rows, *m* queries and *d* columns. A *table* is an array, a list or a frame.\n")
print(describe_classes([tw.DecisionTree, tw.RandomForest, tw.CausalForest], "Shared methods"))
