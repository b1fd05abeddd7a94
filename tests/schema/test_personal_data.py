"""What a model and its drawn rows do not give away."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from stdnum import luhn

import ddde
from ddde.schema.synthetic_ids import IdShape
from tests.samples import BRIEF, learned, shop

PEOPLE = {
    "contact": [f"jo.smith{n}@firm.org" for n in range(60)],
    "Full Name": [
        f"{a} {b}"
        for a in ("Ada", "Omar", "Wen", "Ines", "Piet", "Tariq")
        for b in [f"Ber{c}ström" for c in "abcdefghij"]
    ],
    "reach": [f"+49 30 {5_550_000 + 7919 * n}" for n in range(60)],
    "account_no": [40_000_003 + 104_729 * n for n in range(60)],
    "patient": [f"P-{n:03d}" for n in range(60)],
    "home": [f"{n + 3} Alder Road" for n in range(60)],
}


@pytest.mark.parametrize("name", PEOPLE)
def test_no_one_is_named_in_a_model_or_its_samples_and_a_known_one_is_still_told(cli, name):
    people, illness = np.tile(PEOPLE[name], 10), np.tile(["asthma", "gout", "flu"], 200)
    rows = shop(600).assign(**{name: people, "illness": illness})
    rows.to_csv("rows.csv", index=False)
    said = cli("fit", "rows.csv", "-o", "model", *BRIEF)
    cli("sample", "model", "--seed=0", "-n=600", "-o", "drawn.csv")
    files = [Path("drawn.csv"), *(path for path in Path("model").rglob("*") if path.is_file())]
    stored = said.encode() + b"".join(path.read_bytes() for path in files)
    assert not [person for person in PEOPLE[name] if str(person).encode() in stored]
    assert pd.read_csv("drawn.csv")[name].is_unique
    model, wrong = ddde.load("model"), rows[:30].assign(illness=illness[1:31])
    assert model.detect(wrong)["is_anomaly"].all()
    strangers = rows.assign(
        **{name: pd.read_csv("drawn.csv")[name], "illness": np.roll(illness, 1)}
    )
    assert model.detect(strangers)["is_anomaly"].mean() < 0.03


@pytest.mark.parametrize(
    ("make", "form"),
    [
        (lambda n: f"INV-{n:06d}", r"INV-\d{6}"),
        (
            lambda n: f"{n * 2654435761 % 16**8:08x}-{n * 40503 % 16**4:04x}",
            r"[0-9a-f]{8}-[0-9a-f]{4}",
        ),
        (lambda n: f"({200 + n}) 555-{n * 37 % 10_000:04d}", r"\(\d{3}\) 555-\d{4}"),
        (lambda n: f"a{n}@b.com", r"[a-z.]+@example\.com"),
    ],
)
def test_made_up_ids_are_fresh_and_well_formed(make, form):
    real = pd.Series([make(n) for n in range(300)], dtype="str")
    made = IdShape.of(real).made(np.arange(5000), seed=0)
    assert made.is_unique and made.str.fullmatch(form).all() and not made.isin(real).any()


@pytest.mark.parametrize("by", ["copies", "copies with ids", "one person"])
def test_a_row_that_comes_often_cannot_be_read_back(by):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(50, 10, (1200, 5)).round(2)).add_prefix("x")
    secret = rows.loc[1000].copy()
    rows.loc[1000:] = secret.to_numpy()
    if by == "one person":
        rows = rows.assign(
            customer=[f"C{min(n // 2, 500)}" for n in range(1200)], spent=rng.random(1200)
        )
    model = ddde.DDDE(random_state=0).fit(
        rows.assign(id=range(1200)) if by == "copies with ids" else rows
    )
    assert ((model.sample(4000)[secret.index] - secret).abs().max(axis=1) < 2).mean() < 0.002


def pairs(count, firsts, lasts):
    """Values of two made-up words, from so many first and last ones."""
    words = ["".join(each) for each in product(["ka", "zu", "mbe", "ngo", "tsi", "ła"], repeat=3)]
    chosen = np.random.default_rng(0).choice(firsts * lasts, count, replace=False)
    return [f"{words[n // lasts]} {words[-1 - n % lasts]}".title() for n in chosen]


@pytest.mark.parametrize(
    ("name", "values", "concealed"),
    [
        ("age_of_driver", range(18, 70), False),
        ("revenue_per_customer", range(20_000, 90_000, 997), False),
        ("payer", ["Blue Cross", "Self Pay", "United Health"], False),
        ("income", [f"{n}0000-{n}9999" for n in range(1, 14)], False),
        ("product name", [f"Widget {a}{b}" for a in "ABCD" for b in "xyz"], False),
        ("note", ["fine", "late", "ask jo@firm.org"], True),
        ("phone_home", range(4_155_550_100, 4_159_000_000, 70_001), True),
        ("first_name", ["Ines", "Piet", "Wen"], True),
        ("who", ["Maria Lind", "Okafor, James", "Tuva Berg", "Sarah Vine"], True),
        ("kto", pairs(60, 100, 100), True),
        ("kto", [each.replace(" ", ", ") for each in pairs(60, 100, 100)], True),
        ("product name", pairs(60, 100, 100), False),
        ("college", pairs(60, 100, 100), False),
        ("team_lead", pairs(60, 100, 100), True),
        ("ceo_of_company", pairs(60, 100, 100), True),
        ("college student", pairs(60, 100, 100), True),
        ("kde", [f"{each}, TX" for each in pairs(60, 100, 100)], False),
        ("co", pairs(60, 8, 8), False),
        ("firma", pairs(60, 100, 1), False),
        ("cell_type", ["CD4 T", "CD8 T", "CD14 Mono"], False),
        ("mobile_os", ["iOS 17", "iOS 18", "Android 14"], False),
        ("airport", ["John F Kennedy", "Charles de Gaulle", "Heathrow"], False),
        ("yearID", range(1950, 2020), False),
        (
            "이름",
            [family + given for family in "김이박최" for given in ("민준", "서연", "지호")],
            True,
        ),
    ],
)
def test_people_are_told_from_kinds_and_measures(name, values, concealed):
    rows = shop().assign(**{name: np.random.default_rng(0).choice(list(values), 400)})
    assert (learned(rows).kinds[name] == "id") == concealed


def test_an_update_keeps_no_addresses_either():
    model = ddde.DDDE(random_state=0, method="mixture", critic=False)
    model.fit(shop().assign(note=["a", "b"] * 200))
    model.partial_fit(shop(seed=1).assign(note=[f"p{n % 9}@firm.org" for n in range(400)])).save(
        "model"
    )
    assert "@" not in Path("model/model.json").read_text()


@pytest.mark.parametrize(
    ("name", "values", "concealed"),
    [
        ("ник", [f"{word}_{n}x" for n, word in enumerate(["drake", "volk", "sova"] * 12)], True),
        ("zone", [f"{word}_{n}x" for n, word in enumerate(["drake", "volk", "sova"] * 12)], False),
        (
            "Land",
            [
                "Polen",
                "Deutschland",
                "Frankreich",
                "Italien",
                "Spanien",
                "Ungarn",
                "Griechenland",
                "Dänemark",
                "Schweden",
                "Norwegen",
                "Litauen",
            ],
            False,
        ),
    ],
)
def test_values_that_fix_other_cells_are_people_unless_they_are_places(name, values, concealed):
    rng = np.random.default_rng(0)
    own = pd.DataFrame({name: values, "x": rng.uniform(40, 60, len(values)).round(4)})
    rows = own.sample(400, replace=True, random_state=0).assign(y=rng.normal(size=400))
    assert (learned(rows).kinds[name] == "id") == concealed


@pytest.mark.parametrize("write", [int, "{:,}".format])
def test_identity_numbers_are_known_by_their_check_digits_under_any_heading(write):
    bodies = [str(470_000_000 + 104_729 * n) for n in range(20)]
    numbers = [int(body + luhn.calc_check_digit(body)) for body in bodies]
    rows = shop().assign(
        numer=np.tile(numbers, 20), other=np.tile(numbers, 20) + np.arange(400) % 20
    )
    kinds = learned(rows.assign(numer=rows["numer"].map(write))).kinds
    assert (kinds["numer"], kinds["other"]) == ("id", "count")


def test_a_made_up_id_keeps_the_prefix_that_its_row_determines():
    rows = shop()
    rows["item id"] = rows["shop"].map({"north": "NO-", "far south": "FS-"}) + (
        rows.index + 100
    ).astype(str)
    rows["ticket id"] = np.where(rows.index % 4, "WEB", "TEL") + (rows.index + 100).astype(str)
    drawn = ddde.DDDE("mixture", 0, critic=False).fit(rows).sample(400)
    assert (drawn["item id"].str[0] == drawn["shop"].str[0].str.upper()).all()
    assert abs(drawn["ticket id"].str.startswith("TEL").mean() - 0.25) < 0.07
    assert drawn["item id"].is_unique and not drawn["item id"].isin(rows["item id"]).any()


def test_a_guess_from_structure_alone_names_the_column_and_the_option():
    rng = np.random.default_rng(0)
    own = pd.DataFrame({"the ник": [f"q{n}x" for n in range(40)], "x": rng.uniform(size=40)})
    rows = own.sample(400, replace=True, random_state=0).assign(y=rng.normal(size=400))
    notes = ddde.DDDE("mixture", 0, critic=False).fit(rows).notes_
    assert any("--kind 'the ник=category'" in note for note in notes)
