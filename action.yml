name: valfold
description: Shows what a pull request changes in each HelmRelease of a Flux repository, in one comment

inputs:
  path:
    description: The checkout that holds the clusters
    default: .
  base:
    description: The revision to compare with. The default needs fetch-depth 2 in actions/checkout
    default: HEAD^1
  arguments:
    description: More arguments of valfold diff, one on each line, such as --cluster=eu-1
    default: ""
  comment:
    description: Whether to keep a comment on the pull request. The job's summary always has the report
    default: "true"
  token:
    description: The token of the workflow or of a GitHub App, which may write to pull requests
    default: ${{ github.token }}

outputs:
  changed:
    description: Whether any release changes
    value: ${{ steps.compare.outputs.changed }}

runs:
  using: composite
  steps:
    - name: Install valfold, unless it is on PATH
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        RELEASES: ${{ github.action_repository }}
        VERSION: ${{ github.action_ref }}
      run: |
        if ! command -v valfold >/dev/null; then
          mkdir -p "$RUNNER_TEMP/valfold"
          gh release download "$VERSION" --repo "$RELEASES" --pattern valfold-linux-amd64.tar.gz --output - |
            tar -xz -C "$RUNNER_TEMP/valfold" valfold
          echo "$RUNNER_TEMP/valfold" >>"$GITHUB_PATH"
        fi
    - name: Compare
      id: compare
      shell: bash
      env:
        CHECKOUT: ${{ inputs.path }}
        BASE: ${{ inputs.base }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: |
        report=$RUNNER_TEMP/valfold.md
        mapfile -t more < <(grep . <<<"$ARGUMENTS")
        status=0
        valfold diff --repo="$CHECKOUT" --base="$BASE" --missing=skip --output=markdown "${more[@]}" >"$report" || status=$?
        # An earlier report must not stay on the pull request as if it were this commit's.
        [[ -s $report ]] || echo "### valfold: The comparison failed; see the job's log" >"$report"
        cat "$report" >>"$GITHUB_STEP_SUMMARY"
        if ((status == 1)); then echo changed=true; else echo changed=false; fi >>"$GITHUB_OUTPUT"
        ((status <= 1))
    - name: Comment
      # The token of a fork's pull request may not write.
      if: ${{ !cancelled() && inputs.comment == 'true' && github.event.pull_request.head.repo.full_name == github.repository }}
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        NUMBER: ${{ github.event.pull_request.number }}
      run: |
        export MARK="<!-- valfold $GITHUB_JOB -->"
        { echo "$MARK"; cat "$RUNNER_TEMP/valfold.md"; } >"$RUNNER_TEMP/comment.md"
        issues=repos/$GITHUB_REPOSITORY/issues
        ours=$(gh api --paginate "$issues/$NUMBER/comments" \
          --jq '.[] | select(.user.type == "Bot" and (.body | startswith(env.MARK))) | .id')
        if [[ -n $ours ]]; then
          gh api --silent --method PATCH "$issues/comments/${ours%%$'\n'*}" --field "body=@$RUNNER_TEMP/comment.md"
        else
          gh api --silent --method POST "$issues/$NUMBER/comments" --field "body=@$RUNNER_TEMP/comment.md"
        fi
