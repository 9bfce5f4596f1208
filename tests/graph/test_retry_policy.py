"""Rules that name their errors by path."""

import pytest

from asyncflow import DagWarning, DefinitionError, ExceptionRetryPolicy, RetryAction, RetryRule


def test_a_path_that_cannot_be_imported_warns_and_never_matches():
    with pytest.warns(DagWarning, match="absent.Error"):
        policy = ExceptionRetryPolicy([RetryRule(["absent.Error", OSError], RetryAction.FAIL)])
    assert policy.evaluate(OSError(), 1, 2).action is RetryAction.FAIL
    assert policy.evaluate(ValueError(), 1, 2).action is RetryAction.DEFAULT


@pytest.mark.parametrize("given", ["OSError", "os.getcwd", 5])
def test_what_can_never_be_an_exception_is_refused(given):
    with pytest.raises(DefinitionError, match="no exception class"):
        RetryRule(given)
