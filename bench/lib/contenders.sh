# shellcheck shell=bash disable=SC2034,SC2154 # the parts of bench/run share their variables
# Each contender's settings, and the output that proves that it carried a job.

mca() {
    while [ $# != 0 ]; do
        settings+=(--mca "$1" "$2")
        shift 2
    done
}

components_first_from() {
    mca opal_mca_base_component_path "$1:SYSTEM_DEFAULT"
}

prepare_contenders() {
    if [[ " ${contenders[*]} " == *[\ -]ib\ * && ! -f $build/.libs/mca_btl_ib.so ]]; then
        die "$build has no .libs/mca_btl_ib.so"
    fi
    # Open MPI 5 has no osc/pt2pt, and a job that names it does not start.
    windows_by_messages=()
    [[ $(ompi_info) != *'osc: pt2pt'* ]] || windows_by_messages=(osc pt2pt)
    openib_folder=''
    # A cluster's own openib is the one that its users have.
    if among openib "${contenders[@]}" && [ "$testbed" != cluster ]; then
        echo "Preparing openib" >&2
        if ! openib_folder=$("$bench/build-openib" "$cache" 2>"$out/logs/openib-build.log"); then
            record_failure openib build "$(tail -n 1 "$out/logs/openib-build.log")"
        fi
    fi
}

# openib takes its write ring and inline size from a table of adapters, and leaves coalescing off.
openib_settings() {
    mca pml ob1 btl self,openib osc rdma btl_base_verbose 1
    mca btl_openib_if_include "$device" btl_openib_allow_ib 1 btl_openib_use_eager_rdma 1 \
        btl_openib_use_message_coalescing 1 btl_openib_warn_no_device_params_found 0 \
        btl_openib_warn_default_gid_prefix 0
    [ -z "$openib_folder" ] || components_first_from "$openib_folder"
    local shared=S,2048,1024,1008,64:S,12288,1024,1008,64:S,65536,1024,1008,64
    case $testbed in
    rxe)
        mca btl_openib_cpc_include rdmacm btl_openib_max_inline_data 256 \
            btl_openib_receive_queues "P,128,256,192,128:$shared"
        ;;
    siw)
        mca btl_openib_cpc_include rdmacm btl_openib_max_inline_data 64 \
            btl_openib_receive_queues P,65536,256,192,128
        ;;
    model) mca btl_openib_cpc_include udcm btl_openib_max_inline_data 256 ;;
    esac
}

# Sets `settings`, mpirun's arguments, and `proof`, a pattern that the job's output must match.
# Each names one transport between hosts, so a job that cannot use it fails.
select_contender() {
    settings=()
    case $1 in
    pml-ib | ib | osc-rdma)
        case $1 in
        pml-ib) mca pml ib osc ib ;;
        *) mca pml ob1 osc "${1#osc-}" ;;
        esac
        mca btl self,ib btl_ib_if_include "$device" btl_ib_report 1
        components_first_from "$build/.libs"
        settings+=("${ib_settings[@]}")
        proof="btl/ib: report: .* port $device .*_bytes=[1-9]"
        ;;
    openib)
        openib_settings
        proof='Using openib btl for send'
        ;;
    ucx)
        mca pml ucx osc ucx btl self pml_ucx_tls any pml_ucx_devices any
        settings+=(-x "UCX_NET_DEVICES=$device" -x UCX_LOG_LEVEL=info)
        if [[ $testbed == cluster && $device != rxe* ]]; then
            settings+=(-x 'UCX_TLS=rc,self') # lets UCX use its accelerated rc_mlx5
        else
            settings+=(-x 'UCX_TLS=rc_v,self' -x UCX_UD_VERBS_ETH_DGID_CHECK=n)
        fi
        proof="tag\\(rc_[a-z0-9]*/$device"
        ;;
    libfabric)
        mca pml cm mtl ofi btl self mtl_ofi_provider_include 'verbs;ofi_rxm' \
            opal_common_ofi_verbose 1
        mca "${windows_by_messages[@]}"
        settings+=(-x "FI_VERBS_DEVICE_NAME=${device%:*}")
        if on_rig; then
            settings+=(-x FI_UNIVERSE_SIZE=8 -x FI_VERBS_IFACE=eth0)
        fi
        proof='mtl:ofi:prov: verbs;ofi_rxm'
        ;;
    tcp)
        mca pml ob1 btl self,tcp btl_base_verbose 1
        mca "${windows_by_messages[@]}"
        proof='Using tcp btl for send'
        ;;
    raw)
        perftest_options=(-d "${device%:*}" -i "${device#*:}")
        case $testbed in
        rxe | siw) perftest_options+=(-R) ;;
        cluster) perftest_options+=(${port_address:+-R}) ;;
        model) perftest_options+=(--use_old_post_send) ;;
        esac
        proof="Device *: ${device%:*}"
        ;;
    esac
}
