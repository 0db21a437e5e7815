import csv

with open("/data/customers.csv") as file:
    spent = [int(row["spent"]) for row in csv.DictReader(file)]
print(len(spent), "customers spent", sum(spent))
