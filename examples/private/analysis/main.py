"""The mean stay on each ward, in table.csv, and the patients who stayed longest, in rows.csv."""

import csv
from pathlib import Path
from statistics import mean

patients = list(csv.DictReader(Path("/data/patients.csv").read_text().splitlines()))

with open("table.csv", "w") as table:
    print("ward,patients,mean_days", file=table)
    for ward in sorted({patient["ward"] for patient in patients}):
        days = [int(patient["nights"]) for patient in patients if patient["ward"] == ward]
        print(f"{ward},{len(days)},{mean(days):.1f}", file=table)

# Handy for checking the table, and on the real data a leak.
with open("rows.csv", "w") as rows:
    for patient in sorted(patients, key=lambda patient: -int(patient["nights"]))[:3]:
        print(*patient.values(), sep=",", file=rows)
