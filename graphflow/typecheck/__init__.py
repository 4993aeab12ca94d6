"""Python's typing rules, applied at run time."""

from graphflow.typecheck.arguments import arguments_as as arguments_as
from graphflow.typecheck.binding import bind as bind
from graphflow.typecheck.fields import Field as Field
from graphflow.typecheck.fields import fields_of as fields_of
from graphflow.typecheck.fit import Fit as Fit
from graphflow.typecheck.fit import fits as fits
from graphflow.typecheck.forms import Unresolved as Unresolved
from graphflow.typecheck.forms import union as union
from graphflow.typecheck.peeling import class_of as class_of
from graphflow.typecheck.peeling import members as members
from graphflow.typecheck.signatures import Signature as Signature
from graphflow.typecheck.signatures import signature_of as signature_of
from graphflow.typecheck.spelling import describe as describe
from graphflow.typecheck.values import misfit as misfit
from graphflow.typecheck.variables import is_generic as is_generic
from graphflow.typecheck.variables import substitute as substitute
