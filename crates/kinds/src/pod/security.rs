//! Rules for security contexts, and for the annotations that came before some of their fields.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{CONTAINER_LISTS, containers};
use crate::{
    check::Check,
    syntax::{descending_path, dns_subdomain, ensure},
    value::{Edit, Read},
};

const PROFILE_TYPES: &[&str] = &["Localhost", "RuntimeDefault", "Unconfined"];
pub(super) const APP_ARMOR_PREFIX: &str = "container.apparmor.security.beta.kubernetes.io/";

/// What only a Linux pod, and only a Linux container, may set.
const LINUX_POD_FIELDS: &[&str] = &[
    "fsGroup",
    "fsGroupChangePolicy",
    "seLinuxChangePolicy",
    "supplementalGroups",
    "supplementalGroupsPolicy",
    "sysctls",
];
const LINUX_CONTAINER_FIELDS: &[&str] =
    &["allowPrivilegeEscalation", "capabilities", "privileged", "procMount", "readOnlyRootFilesystem"];
const LINUX_FIELDS: &[&str] = &["appArmorProfile", "runAsGroup", "runAsUser", "seLinuxOptions", "seccompProfile"];

pub(super) fn of_pod(spec: Check) {
    let context = spec.at("securityContext");
    shared(context);
    identity(context.at("fsGroup"));
    context.at("supplementalGroups").each(identity);
    context.at("fsGroupChangePolicy").one_of(&["Always", "OnRootMismatch"]);
    context.at("supplementalGroupsPolicy").one_of(&["Merge", "Strict"]);
    context.at("seLinuxChangePolicy").one_of(&["Recursive"]);
    let shares_twice = spec.flag("shareProcessNamespace") && spec.flag("hostPID");
    context
        .at("shareProcessNamespace")
        .invalid_if(shares_twice, "shareProcessNamespace and hostPID cannot both be enabled");
    context.at("sysctls").distinct("name").each(|setting| sysctl(setting.at("name").required(), &spec));

    if spec["hostUsers"] == false {
        for (field, shown) in [("hostNetwork", "hostNetwork"), ("hostPID", "HostPID"), ("hostIPC", "HostIPC")] {
            spec.at_as(field, shown).forbidden("may not be set when `hostUsers` is false");
        }
        containers(spec).for_each(|container| {
            _ = container.at("volumeDevices").forbidden("may not be set when `hostUsers` is false")
        });
    }
    spec.at("os").then(|os| _ = os.at("name").required().shown_at(os).one_of(&["linux", "windows"]));
    let contexts = || containers(spec).map(|container| container.at("securityContext"));
    match spec.text("os.name") {
        "linux" => contexts().chain([context]).for_each(|context| forbid(context, &["windowsOptions"])),
        "windows" => {
            forbid(spec, &["hostIPC", "hostPID", "hostUsers", "resources", "shareProcessNamespace"]);
            forbid(context, LINUX_POD_FIELDS);
            contexts().for_each(|context| forbid(context, LINUX_CONTAINER_FIELDS));
            contexts().chain([context]).for_each(|context| forbid(context, LINUX_FIELDS));
        }
        _ => {}
    }
    host_processes(spec);
}

fn forbid(parent: Check, fields: &[&'static str]) {
    fields.iter().for_each(|field| _ = parent.at(field).forbidden("cannot be set for a pod of this operating system"));
}

/// On Windows, either all containers are host processes, on the host's network, or none is.
fn host_processes(spec: Check) {
    const FIELD: &str = "securityContext.windowsOptions.hostProcess";
    let of_pod = spec.value.at(FIELD).as_bool();
    let (mut some, mut all) = (false, true);
    for own in containers(spec).map(|container| container.at(FIELD)) {
        own.when(of_pod.is_some() && own.as_bool() != of_pod).unwanted("must be the same as the pod's");
        let is_host_process = own.as_bool().or(of_pod) == Some(true);
        (some, all) = (some || is_host_process, all && is_host_process);
    }
    spec.invalid_if(some && !all, "if one container is a host process, all must be");
    spec.at("hostNetwork").invalid_if(some && !spec.flag("hostNetwork"), "must be true in a pod of host processes");
}

fn sysctl(name: Check, spec: &Value) {
    name.is(|name| {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_part = |part: &str| {
            part.starts_with(is_plain)
                && part.ends_with(is_plain)
                && part.chars().all(|c| is_plain(c) || "-_".contains(c))
        };
        ensure(
            name.len() <= 253 && name.split(['.', '/']).all(is_part),
            "must be the name of a sysctl, such as net.core.somaxconn",
        )
    });
    let dotted = name.str().replace('/', ".");
    let is_ipc =
        ["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."].iter().any(|prefix| dotted.starts_with(prefix));
    name.invalid_if(
        spec.flag("hostNetwork") && dotted.starts_with("net."),
        "may not be specified when 'hostNetwork' is true",
    );
    name.invalid_if(spec.flag("hostIPC") && is_ipc, "may not be specified when 'hostIPC' is true");
}

pub(super) fn of_container(context: Check, spec: &Value) {
    shared(context);
    let proc_mount = context.at("procMount").one_of(&["Default", "Unmasked"]);
    proc_mount.invalid_if(
        proc_mount.str() == "Unmasked" && spec["hostUsers"] != false,
        "`hostUsers` must be false to use `Unmasked`",
    );
    let escalates = context.flag("privileged") || context.texts("capabilities.add").any(|name| name == "CAP_SYS_ADMIN");
    let contradicts = escalates && context["allowPrivilegeEscalation"] == false;
    context.invalid_if(contradicts, "`allowPrivilegeEscalation` cannot be false with `privileged` or CAP_SYS_ADMIN");
}

fn identity(id: Check) {
    id.within(0..=i32::MAX.into());
}

/// The fields that a pod's context and a container's have in common.
fn shared(context: Check) {
    identity(context.at("runAsUser"));
    identity(context.at("runAsGroup"));
    context.at("seccompProfile").then(|profile| {
        let file = profile.at("localhostProfile");
        match profile.at("type").required().one_of(PROFILE_TYPES).str() {
            "Localhost" => {
                file.required_if(!file.is_set(), "must be set when the type is Localhost").is(descending_path)
            }
            _ => file.unwanted("can only be set when the type is Localhost"),
        };
    });
    context.at("appArmorProfile").then(|profile| {
        let name = profile.at("localhostProfile");
        match profile.at("type").required().one_of(PROFILE_TYPES).str() {
            "Localhost" => name
                .required()
                .max_bytes(4095)
                .invalid_if(name.str().trim() != name.str(), "must not be padded with white space"),
            "RuntimeDefault" | "Unconfined" => name.unwanted("can only be set when the type is Localhost"),
            _ => name,
        };
    });
    context.at("windowsOptions").then(|options| {
        options.at("gmsaCredentialSpecName").is(dns_subdomain);
        options
            .at("gmsaCredentialSpec")
            .is(|spec| ensure((1..=64 << 10).contains(&spec.len()), "must be 1 byte to 64 KiB long"));
        options.at("runAsUserName").is(windows_user);
    });
}

fn windows_user(name: &str) -> Result<(), &'static str> {
    let (domain, user) = name.split_once('\\').unwrap_or(("", name));
    let is_odd = name.contains(char::is_control) || user.contains(|c| "\"/\\:;|=,+*?<>@[]".contains(c));
    let is_blank = user.trim_matches(['.', ' ']).is_empty();
    ensure(
        !is_odd && !is_blank && domain.len() < 256 && user.len() <= 104,
        "must be a Windows user, as NAME or DOMAIN\\NAME",
    )
}

/// The profile that an AppArmor annotation stands for.
pub(super) fn annotated_profile(annotation: &str) -> Option<Value> {
    match annotation {
        "runtime/default" => Some(json!({"type": "RuntimeDefault"})),
        "unconfined" => Some(json!({"type": "Unconfined"})),
        _ => annotation.strip_prefix("localhost/").map(|name| json!({"type": "Localhost", "localhostProfile": name})),
    }
}

pub(super) fn annotations(map: Check, spec: Check) {
    let names: BTreeSet<_> = containers(spec).map(|container| container.value.text("name")).collect();
    for (key, value) in map.entries() {
        if let Some(container) = key.strip_prefix(APP_ARMOR_PREFIX) {
            value.invalid_if(!names.contains(container), "container not found");
            value.invalid_if(!value.is_empty() && annotated_profile(value.str()).is_none(), "not an AppArmor profile");
        } else if key == "seccomp.security.alpha.kubernetes.io/pod"
            || key.starts_with("container.seccomp.security.alpha.kubernetes.io/")
        {
            value.shown_at(map.at(key)).is(|profile| match profile.strip_prefix("localhost/") {
                Some(path) => descending_path(path),
                None => ensure(
                    ["runtime/default", "docker/default", "unconfined"].contains(&profile),
                    "not a seccomp profile",
                ),
            });
        }
    }
}

/// Gives a new pod's containers the AppArmor profiles that its annotations name.
pub(super) fn adopt_annotations(pod: &mut Value) {
    let Value::Object(mut annotations) = pod.at("metadata.annotations").clone() else { return };
    let of_pod = pod.at("spec.securityContext.appArmorProfile").clone();
    for list in CONTAINER_LISTS {
        pod.each(&format!("spec.{list}.*"), &mut |container| {
            let annotation = annotations.remove(&format!("{APP_ARMOR_PREFIX}{}", container.text("name")));
            let profile = annotation.and_then(|annotation| annotated_profile(annotation.text("")));
            if let Some(profile) =
                profile.filter(|profile| *profile != of_pod && !container.has("securityContext.appArmorProfile"))
            {
                container.set("securityContext.appArmorProfile", profile);
            }
        });
    }
}
