"""Resources with their holders and waiters, and the form that changes one."""

from starlette.responses import Response

from fusee.admin.listings import resources
from fusee.web.html import rendering
from fusee.web.pages import forms
from fusee.web.site import Call


def table(call: Call) -> Response:
    return rendering.page(call, "resources", resources=call.site.shared(resources.listed))


def form(call: Call) -> Response:
    resource = resources.get(call.database, call.query.get("name", ""))
    return rendering.page(call, "resource_form", resource=resource)


def change(call: Call) -> Response:
    """A number that was left alone goes on following its declaration."""
    name, form = call.query.get("name", ""), forms.read(call)
    is_reset = forms.verb(form, "save", "reset") == "reset"
    given = {"limit": forms.number(form, "limit"), "rate": form.get("rate", "").strip() or None}
    values = {
        key: value
        for key, value in given.items()
        if not is_reset and form.get(key, "").strip() != form.get(f"was.{key}", "")
    }
    if not (values or is_reset):
        return forms.done(call, "Nothing was changed.", call.url("/resources"))
    resources.change(call.database, name, values, reset=is_reset)
    return forms.done(call, f"Changed the resource {name}.", call.url("/resources"))
