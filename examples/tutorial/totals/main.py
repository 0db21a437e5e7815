import csv
from collections import Counter

totals = Counter()
with open("sales.csv") as file:
    for row in csv.DictReader(file):
        totals[row["region"]] += int(row["amount"])

with open("/output/totals.csv", "w") as file:
    for region, total in sorted(totals.items()):
        print(region, total, sep=",", file=file)
print(len(totals), "regions")
