import pytest

from sojourn import InputError
from sojourn.core.settings import override
from sojourn.parts import Adversarial


def test_dotted_names_reach_into_parts():
    method = override(Adversarial(), {"learner.hidden": [8, 8], "discriminator.view": "s"})
    assert (method.learner.hidden, method.discriminator.view) == ((8, 8), "s")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learner.gama": 0.9}, "Did you mean 'learner.gamma'"),
        ({"learner.gamma": 1.0}, "from 0 to 0.9999"),
        ({"learner.envs": 2.5}, "whole number"),
        ({"learner.envs": "four"}, "whole number"),
        ({"learner.hidden": (8, 0)}, "at least 1"),
        ({"learner.clip": float("nan")}, "a number"),
        ({"discriminator.view": "a"}, "Choose from: s, sa"),
    ],
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        override(Adversarial(), changes)
