# What the scenarios here share, unless they extend an example. Like ext4, the volume saves a new file's name at its fsync.
guest: {rootfs: host, files: {/app: ..}}
volumes: {data: {fs: posix, fsync_saves_name: true}}
crash: {states: 200}
