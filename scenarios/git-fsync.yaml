description: With core.fsync=all, Git's repository stays sound.
extends: git-default.yaml
env: {GIT_CONFIG_COUNT: 1, GIT_CONFIG_KEY_0: core.fsync, GIT_CONFIG_VALUE_0: all}
expect: pass
