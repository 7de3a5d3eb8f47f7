# Copy to .github/workflows/loomwork.yml. Issues with the label `loomwork` become pull requests, and failed
# checks and reviews become fixes. A manual run with issue numbers opens one pull request for all of them.
#
# Before the first run:
# - In Settings > Actions > General, enable "Allow GitHub Actions to create and approve pull requests".
# - Add the secret ANTHROPIC_API_KEY, and the variable LOOMWORK_SOURCE: a wheel's URL, or git+URL.
# - Add the secret FORGE_TOKEN if your checks must start by themselves on these pull requests. A push with
#   the workflow's own token does not start them.
name: Loomwork

on:
  schedule:
    - cron: "*/30 * * * *"
  workflow_dispatch:
    inputs:
      issues:
        description: Issue numbers, separated by spaces. Leave it empty for the labelled issues.

permissions:
  contents: write
  issues: write
  pull-requests: write
  actions: read
  checks: read
  statuses: read

concurrency: loomwork

jobs:
  run:
    runs-on: ubuntu-latest
    timeout-minutes: 200
    env:
      BASE_BRANCH: ${{ github.ref_name }}
      LOOMWORK_BUDGET: "20"
      LOOMWORK_FOR: 3h
      # Without the strict sandbox, an agent can write to the runner's files, and so reach later steps.
      LOOMWORK_SANDBOX: "true"
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false # agents must not find the token in .git
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - name: Install
        env:
          LOOMWORK_SOURCE: ${{ vars.LOOMWORK_SOURCE }}
        run: |
          pipx install --python python3.14 "$LOOMWORK_SOURCE"
          npm install -g @anthropic-ai/claude-code
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 # bubblewrap needs user namespaces
      - uses: actions/cache@v5
        with:
          path: ~/.local/share/loomwork/forge-cache
          key: loomwork-forge-${{ github.run_id }}
          restore-keys: loomwork-forge-
      - name: Work on the issues
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GITHUB_TOKEN: ${{ secrets.FORGE_TOKEN || github.token }}
          ISSUES: ${{ inputs.issues }}
        run: |
          read -ra numbers <<<"$ISSUES"
          if ((${#numbers[@]} == 0)); then
            exec loomwork watch --label loomwork --once --base "$BASE_BRANCH"
          fi
          goal="issues-$GITHUB_RUN_NUMBER.md"
          loomwork import --output "$goal" -- "${numbers[@]}"
          fan "$goal"
          loomwork pr "$goal" --base "$BASE_BRANCH"
      - name: Bundle all snapshots, landed or not
        if: always()
        run: |
          if [ -n "$(git for-each-ref refs/loomwork)" ]; then
            git bundle create "$RUNNER_TEMP/work.bundle" --glob='refs/loomwork/*'
          fi
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: loomwork
          path: ${{ runner.temp }}/work.bundle
          if-no-files-found: ignore
