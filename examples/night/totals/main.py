"""Revenue by month, each region in a process of its own, as a table and a plot."""

from concurrent.futures import ProcessPoolExecutor

import pandas as pd


def monthly(sales: pd.DataFrame) -> pd.Series:
    revenue = sales["units"] * sales["unit_price"]
    return revenue.groupby(sales["day"].dt.strftime("%Y-%m")).sum()


if __name__ == "__main__":
    regions = dict(list(pd.read_csv("sales.csv", parse_dates=["day"]).groupby("region")))
    with ProcessPoolExecutor(2) as pool:
        table = pd.DataFrame(dict(zip(regions, pool.map(monthly, regions.values()), strict=True)))
    table.to_csv("monthly.csv", index_label="month")
    table.plot(title="Revenue by month", xlabel="month", ylabel="revenue").figure.savefig("monthly.png")
    print(table.sum().to_string())
