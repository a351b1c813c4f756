//! The table of settings. A row is its help, its name and type, its default and its aliases.
//!
//! After changing a row, rewrite `docs/settings.md` with `make docs`.

use super::{
    ForcedAlgorithms, Partition, ReceiveQueues, Setting, Subnets, TransportChoice, Value,
    VerbsConnect,
};

macro_rules! settings {
    ($($(#[doc = $help:literal])+ $name:ident: $type:ty = $default:literal $(, $alias:literal)*;)+) => {
        #[derive(Clone, Debug)]
        pub struct Settings {
            $($(#[doc = $help])+ pub $name: $type,)+
        }

        impl Default for Settings {
            fn default() -> Settings {
                Settings {
                    $($name: Value::parse($default).expect("a default is valid"),)+
                }
            }
        }

        impl Settings {
            pub const TABLE: &[Setting] = &[$(Setting {
                name: stringify!($name),
                aliases: &[$($alias),*],
                default: $default,
                help: concat!($($help),+),
                assign: |settings, text| Value::parse(text).map(|value| settings.$name = value),
            },)+];
        }
    };
}

settings! {
    /// Show which transport each pair of ranks uses, and why.
    verbose: bool = "false", "btl_base_verbose";
    /// Print what each transport did, such as frames and registrations, as a rank finalizes.
    report_counts: bool = "false";
    /// The transports to use, from `openib`, `vader` or `sm`, `tcp` and `self`. A leading `^`
    /// lists those to avoid. Empty means all.
    transports: TransportChoice = "", "btl";
    /// Bytes of early messages that a rank holds before its senders must wait for a receive.
    eager_budget: usize = "64M";
    /// Microseconds that a waiting rank spins before it sleeps.
    spin_microseconds: u64 = "2000";
    /// Go on when a rank dies: calls that involve it return an error.
    keep_going: bool = "false", "mpi_ft_enable";
    /// Leave a program built for MPICH or Intel MPI its own library, in place of rmpi's.
    keep_mpi: bool = "false";
    /// Run as rank 0 of 1, whoever started the process.
    singleton: bool = "false";

    // Spawning and connecting

    /// `MPI_UNIVERSE_SIZE`, and unless oversubscribed the most processes that may run at once.
    /// Empty means the number of slots.
    universe_size: Option<u32> = "";
    /// Seconds that `MPI_Comm_connect` waits to be accepted.
    port_timeout: u32 = "180";
    /// The folder through which one user's jobs find the names that others publish. Empty means
    /// `~/.rmpi/names`.
    names_directory: String = "";

    // Shared memory

    /// Copy large messages straight between processes, where the kernel allows it.
    shm_single_copy: bool = "true";

    // Collectives

    /// Algorithms to use at every size, as in `allreduce=ring,broadcast=binomial`.
    coll_algorithms: ForcedAlgorithms = "";
    /// Let one rank of each host speak for it in collectives that span hosts.
    coll_by_host: bool = "true";
    /// Let the ranks of a host run collectives directly in shared memory.
    coll_shared: bool = "true";
    /// Collectives after which a communicator sets up that memory, if it has not at its first without a root.
    coll_shared_after: u32 = "16";
    /// Let `MPI_Cart_create` renumber ranks, where the program allows it, so that neighbours share a host.
    cart_reorder: bool = "true";

    // TCP

    /// The only interfaces or subnets (`10.0.0.0/8`) that TCP may use.
    tcp_if_include: Vec<String> = "", "btl_tcp_if_include";
    /// Interfaces or subnets that TCP must not use.
    tcp_if_exclude: Vec<String> = "", "btl_tcp_if_exclude";
    /// The lowest port that a rank listens on. With 0 the kernel chooses.
    tcp_port_min: u16 = "0", "btl_tcp_port_min_v4", "btl_tcp_port_min_v6";
    /// How many ports a rank may try, from `tcp_port_min` up. With 0 it may try them all.
    tcp_port_range: u16 = "0", "btl_tcp_port_range_v4", "btl_tcp_port_range_v6";

    // Verbs

    /// The receive queues, separated by colons: `P` (per peer) or `S` (shared), buffer size,
    /// buffers, then the optional fields. Empty lets the device decide.
    verbs_receive_queues: Option<ReceiveQueues> = "", "btl_openib_receive_queues";
    /// The only devices or ports (`mlx5_0:1`) that verbs may use.
    verbs_if_include: Vec<String> = "", "btl_openib_if_include";
    /// Devices or ports that verbs must not use.
    verbs_if_exclude: Vec<String> = "", "btl_openib_if_exclude";
    /// The GID to send from. Empty finds a routable one.
    verbs_gid_index: Option<u32> = "", "btl_openib_gid_index";
    /// The only subnets that RoCE and iWARP may send from, such as that of the lossless VLAN.
    verbs_ipaddr_include: Subnets = "", "btl_openib_ipaddr_include";
    /// Subnets that they must not send from.
    verbs_ipaddr_exclude: Subnets = "", "btl_openib_ipaddr_exclude";
    /// The InfiniBand partition, such as `0x8001`. Empty or 0 takes the first in which the port is a
    /// full member.
    verbs_pkey: Option<Partition> = "", "btl_openib_pkey";
    /// How to connect: `rdmacm` or `direct`. Empty means direct on InfiniBand, and elsewhere RDMA CM,
    /// unless the port has no IP address or a GID was chosen.
    verbs_connect: Option<VerbsConnect> = "", "btl_openib_cpc_include";
    /// The most ports that a large message is striped over, up to 4.
    verbs_max_ports: usize = "4", "btl_openib_max_btls";
    /// Bytes up to which a message is sent without asking first. Empty lets the device decide.
    verbs_eager_limit: Option<usize> = "", "btl_openib_eager_limit";
    /// The longest single request, from 1024 bytes up. Empty means the device's maximum.
    verbs_max_message: Option<usize> = "";
    /// The most bytes that are copied into a request itself, up to 220. Empty means what the device
    /// allows, and none where its library may corrupt them.
    verbs_max_inline: Option<usize> = "", "btl_openib_max_inline_data";
    /// Let PCI reorder a card's writes into message buffers, which some CPUs need for full bandwidth.
    verbs_relaxed_ordering: bool = "true";
    /// The most peers that a rank stays connected to, from 2 up, unless none of their links falls
    /// idle. Empty means the rank's share of the device's queue pairs, up to 2048.
    verbs_max_links: Option<usize> = "";
    /// The most peers whose small messages are polled for in a ring.
    verbs_rings: usize = "16", "btl_openib_max_eager_rdma";
    /// Bytes of the program's memory that may stay registered between messages.
    verbs_cache_bytes: usize = "4G";
    /// A packet is sent again after 4.096 microseconds times 2 to this power. After seven such
    /// tries the link is made again. Empty means 16.
    verbs_timeout: Option<u8> = "", "btl_openib_ib_timeout";
    /// The InfiniBand service level of direct connections.
    verbs_service_level: u8 = "0", "btl_openib_ib_service_level";
    /// The traffic class (DSCP times 4) by which switches give RoCE packets their priority. Empty
    /// means the port's own.
    verbs_traffic_class: Option<u8> = "";

    // Diagnosis

    /// Look for mistakes that would otherwise show only at scale or on another MPI.
    check: bool = "false";
    /// Print where each rank's time went, and write a page with that and the traffic.
    profile: bool = "false";
    /// The file for the page that `profile` writes.
    profile_page: String = "rmpi-profile.html";
    /// A file for a timeline of the job, which Perfetto opens.
    trace: String = "";
    /// The most events that a rank adds to the timeline.
    trace_events: u64 = "1M";
    /// Report a deadlock but leave the ranks alive, for a debugger.
    keep_deadlock: bool = "false";
    /// Add every rank's stack to the report of a timeout or a hang, as SIGQUIT does.
    get_stack_traces: bool = "false";

    // The launcher

    /// The command that reaches another host, called as `AGENT HOST COMMAND`. Empty means the
    /// scheduler's tool inside an allocation, and `ssh` elsewhere. `fork` plays every host on this machine.
    launch_agent: String = "", "plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent";
    /// More arguments for the launch agent.
    launch_agent_args: String = "", "plm_rsh_args", "plm_ssh_args";
    /// Seconds that a host may take to answer at the start.
    launch_timeout: u32 = "60", "orte_startup_timeout";
    /// Seconds that a link between ranks, or from the launcher to a host, may be down before the job
    /// ends. 0 waits for ever.
    link_timeout: u32 = "120";
    /// Seconds between SIGTERM and SIGKILL when a job is ended. Empty means 3, and 30 for a rank that
    /// handles a SIGTERM sent to the launcher.
    grace_period: Option<u32> = "", "odls_base_sigkill_timeout";
    /// Seconds that a background process may outlive the last rank of its host.
    linger_period: u32 = "10";
    /// Allow more ranks than slots.
    oversubscribe: bool = "false", "rmaps_base_oversubscribe";
    /// The default of `--map-by`.
    map_by: String = "", "rmaps_base_mapping_policy", "rmaps_default_mapping_policy";
    /// The default of `--rank-by`.
    rank_by: String = "", "rmaps_base_ranking_policy", "rmaps_default_ranking_policy";
    /// The default of `--bind-to`.
    bind_to: String = "", "hwloc_base_binding_policy", "hwloc_default_binding_policy";
    /// Print the CPUs of each rank as it starts.
    report_bindings: bool = "false", "hwloc_base_report_bindings";
    /// The hostfile to use when the command line and the scheduler name no host.
    default_hostfile: String = "", "orte_default_hostfile", "prte_default_hostfile";
    /// Let root start jobs.
    allow_run_as_root: bool = "false";
}
