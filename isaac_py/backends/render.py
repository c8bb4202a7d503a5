"""Turns a Source into the text that a compiler takes."""

from functools import cache

import jinja2

from isaac_py.core.device import Device
from isaac_py.core.dtypes import C_TYPE
from isaac_py.core.launch import PRELUDE, Source, template_text


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FunctionLoader(template_text),
        # With the space, PTX operands such as {%0} and C initialisers such as {{0}} stay text.
        block_start_string="{% ",
        variable_start_string="{{ ",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(source: Source, device: Device) -> str:
    environment = _environment()
    prelude = environment.get_template(PRELUDE).render(source=source, device=device, c_type=C_TYPE)
    return prelude + environment.get_template(source.template).render(source.constants)
