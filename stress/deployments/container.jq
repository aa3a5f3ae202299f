# Makes a container's config.json from Docker's default seccomp profile. It runs $command with $variables,
# as nobody, with no capability and a read-only root, in namespaces of its own and 96 MiB.
def applies: (.includes.caps // []) == [] and ((.includes.arches // ["amd64"]) | index("amd64"))
    and ((.excludes.arches // []) | index("amd64") | not);
{
    ociVersion: "1.0.2",
    root: { path: "/image", readonly: true },
    process: {
        args: $command,
        env: (["PATH=/opt/bin:/usr/bin:/bin"] + $variables),
        cwd: "/",
        user: { uid: 65534, gid: 65534 },
        capabilities: {},
        noNewPrivileges: true
    },
    mounts: [
        { destination: "/proc", type: "proc", source: "proc" },
        { destination: "/dev", type: "tmpfs", source: "tmpfs", options: ["mode=755"] },
        { destination: "/sys/fs/cgroup", type: "cgroup", source: "cgroup", options: ["ro"] },
        { destination: "/heap", type: "bind", source: "/heap", options: ["bind"] }
    ],
    linux: {
        namespaces: (["pid", "network", "ipc", "uts", "mount", "cgroup"] | map({ type: . })),
        cgroupsPath: "/container",
        resources: { memory: { limit: 100663296 }, unified: { "memory.oom.group": "1" } },
        seccomp: {
            defaultAction,
            architectures: ["SCMP_ARCH_X86_64"],
            syscalls: [.syscalls[] | select(applies) | { names, action, args, errnoRet } | del(.[] | nulls)]
        }
    }
}
