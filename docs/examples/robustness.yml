# A GitHub Actions workflow. Copy it to .github/workflows/, and set the three variables.
name: robustness
on: pull_request
env:
  MODEL: hf:models/detector
  DATA: data/val.json
  # The results.json of the same evaluate command, on the model that is deployed now.
  BASELINE: robustness/baseline.json
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {lfs: true}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - name: Install your requirements, lgp-robust among them
        run: pip install -r requirements.txt
      - name: Attack
        run: lgp-robust evaluate --config ci --model "$MODEL" --data "$DATA" --out robustness/run
      - name: Gate
        run: >-
          lgp-robust gate robustness/run/results.json --baseline "$BASELINE" --max-drop 0.1
          --junit robustness/run/junit.xml --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: robustness, path: robustness/run}
