import secagg


def test_a_program_can_branch_on_a_reason_by_its_public_name():
    assert "Reason" in secagg.__all__
    assert secagg.BudgetSpent("spent").reason is secagg.Reason.BUDGET_SPENT
