name: installs
on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:
jobs:
  installs:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/system-packages
      - run: pipx install uv
      - run: bash .ci/installs
