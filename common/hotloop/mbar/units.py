"""kT, and the molar units that chemists read."""

from typing import Literal

from scipy.constants import R, calorie

from hotloop.inputs import InputError

Unit = Literal["kT", "kJ/mol", "kcal/mol"]


def kt_in(unit: Unit, temperature: float | None) -> float:
    if unit == "kT":
        return 1.0
    if temperature is None:
        raise InputError(
            f"{unit} needs a temperature, which the input lacks: add temperature=KELVIN"
        )
    return R * temperature / 1000 / (calorie if unit == "kcal/mol" else 1)


def agreed_temperature(found: float | None, given: float | None) -> float | None:
    if found is not None and not 0 < found < 1e9:
        raise InputError(f"the input gives a temperature of {found:g} K")
    if found and given and abs(found - given) > 0.01:
        raise InputError(f"temperature={given:g}, but the input says {found:g} K")
    return found or given
