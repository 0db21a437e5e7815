"""The fixed part of a candidate. It has its own copy of knapsack.py, which the scorer never runs."""

import json

import knapsack
import program

with open("/output/taken.json", "w") as file:
    json.dump(program.pack(knapsack.ITEMS, knapsack.ROOM), file)
