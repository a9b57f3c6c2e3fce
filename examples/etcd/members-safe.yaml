extends: cluster-safe.yaml
description: etcd keeps its writes while one member after another loses power, or stands still.
faults: [member_power_cut, member_pause]
crash: {states: 12}
