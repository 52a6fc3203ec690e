//! Image names.

/// The name under which containerd keeps an image: with its registry, and with a tag unless it has a digest.
pub fn normalize(name: &str) -> Result<String, &'static str> {
    let (named, digest) = name.split_at(name.find('@').unwrap_or(name.len()));
    let (registry, rest) = match named.split_once('/') {
        Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => (first, rest),
        _ => ("docker.io", named),
    };
    let registry = if registry == "index.docker.io" { "docker.io" } else { registry };
    let (repository, tag) = rest.split_at(rest.find(':').unwrap_or(rest.len()));

    let made_of = |text: &str, others: &str| {
        !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || others.contains(letter))
    };
    let is_part = |part: &str| made_of(part, "._-") && part.trim_matches(['.', '_', '-']) == part;
    let is_digest = |(algorithm, sum): (&str, &str)| made_of(algorithm, "+._-") && sum.len() >= 32 && made_of(sum, "");
    let well_formed = made_of(registry, ".-:[]")
        && repository.split('/').all(is_part)
        && tag.strip_prefix(':').is_none_or(|tag| made_of(tag, "._-") && tag.len() <= 128)
        && digest.strip_prefix('@').is_none_or(|digest| digest.split_once(':').is_some_and(is_digest));
    if !well_formed {
        return Err("invalid reference format");
    }
    if repository.contains(char::is_uppercase) {
        return Err("invalid reference format: repository name must be lowercase");
    }
    let library = if registry == "docker.io" && !repository.contains('/') { "library/" } else { "" };
    let tag = if tag.is_empty() && digest.is_empty() { ":latest" } else { tag };
    Ok(format!("{registry}/{library}{repository}{tag}{digest}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_gain_a_registry_and_a_tag() {
        let pinned = format!("r.test/a@sha256:{}", "0".repeat(64));
        for (name, full) in [
            ("web", "docker.io/library/web:latest"),
            ("team/web:v1", "docker.io/team/web:v1"),
            ("localhost/web:V1.0", "localhost/web:V1.0"),
            ("host:5000/a/b", "host:5000/a/b:latest"),
            (&pinned, &pinned),
        ] {
            assert_eq!(normalize(name).as_deref(), Ok(full));
        }
    }

    #[test]
    fn malformed_names_are_refused() {
        for name in ["", "Web", "web:", "a b", "a//b", "-a", "web:v1:v2", "web@sha256:0", "https://r.test/a"] {
            assert!(normalize(name).is_err(), "{name}");
        }
    }
}
