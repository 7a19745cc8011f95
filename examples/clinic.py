"""Write clinic.csv: 1,000 made-up visits by 250 patients, with two leaks.

Each patient has four rows, and `follow_up_cost` is only known after the outcome.
"""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
age, pressure, weight, noise = rng.normal(size=(4, 250))
patients = pd.DataFrame(
    {
        "patient": [f"P{number:03}" for number in rng.permutation(250)],
        "age": (60 + 12 * age).round().astype(int),
        "pressure": 130 + 15 * pressure,
        "weight": 80 + 12 * weight,
        "relapsed": np.where(age + pressure + 1.5 * noise > 0.8, "yes", "no"),
    }
)

visits = patients.loc[rng.permutation(patients.index.repeat(4))]
visits[["pressure", "weight"]] += rng.normal(size=(1000, 2)) * [8, 3]
visits["pulse"] = rng.normal(72, 9, 1000)
visits["follow_up_cost"] = np.where(visits["relapsed"] == "yes", rng.uniform(200, 900, 1000), 0)
visits.round(1).to_csv("clinic.csv", index=False)
