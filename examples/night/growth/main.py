"""The region that grew most from the first quarter to the last, by the table that `totals` wrote."""

import pandas as pd

table = pd.read_csv("from/totals/output/monthly.csv", index_col="month")
growth = table.tail(3).sum() / table.head(3).sum() - 1
print(f"{growth.idxmax()} grew most: {growth.max():.0%}")
