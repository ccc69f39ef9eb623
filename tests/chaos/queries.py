"""A storm whose subscribers select attributes, so that links trim events in many ways at once.

python -m tests.chaos.queries --seed 17
python -m tests.chaos.queries --seeds 2000
"""

from collections import defaultdict

from tests.chaos.running import main
from tests.chaos.trial import Trial, text_of

SELECTIONS = [None, ("n",), ("n", "x"), ("n", "y"), ("n", "m.a"), ("n", "m", "absent")]


class QueryTrial(Trial):
    command = "tests.chaos.queries"

    def __init__(self, seed, tuning):
        super().__init__(seed, tuning)
        self.selections = defaultdict(list)

    def attributes(self, x, number):
        return {"x": x, "n": number, "y": -number, "m": {"a": 1, "b": number}}

    def query(self, reader, values):
        """Every event has y and m.b, so these null tests hold only if a trimmed one is misread."""
        where = text_of(values) + self.rng.choice(["", "", " OR y IS NULL", " OR m.b IS NULL"])
        self.selections[reader].append(selection := self.rng.choice(SELECTIONS))
        return f"SELECT {', '.join(selection)} WHERE {where}" if selection else where

    def check_event(self, reader, event):
        whole = self.attributes(self.events[event["n"]][1], event["n"])
        expected = [
            {name: value for name, value in whole.items() if not selection or name in selection}
            | ({"m": {"a": 1}} if selection and "m.a" in selection else {})
            for selection in self.selections[reader]
        ]
        assert event.to_dict() in expected
        self.notes["trimmed"] += event.to_dict() != whole


if __name__ == "__main__":
    main(QueryTrial)
