# The paper's shortened run (Table I, marked with a dagger).
attack:
  name: lgp
  steps: 10
resize: none
