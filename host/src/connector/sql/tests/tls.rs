use super::*;

#[test]
#[ignore = "installs PostgreSQL"]
fn each_sslmode_checks_what_libpq_does() {
    let db = Db::postgres();
    let server = db.server.as_ref().unwrap();
    let expect = |parameters: &str, expected: Result<bool, &str>| {
        let url = format!("{}?{parameters}", server.url());
        let is_encrypted =
            Database::parse(&url, db.folder.path(), None).unwrap().connect().map(|mut it| {
                it.query("SELECT ssl::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
                    == Ok(vec![vec!["true".into()]])
            });
        match (is_encrypted, expected) {
            (Err(fault), Err(why)) => assert!(fault.error.contains(why), "{parameters}: {fault}"),
            (got, _) => assert_eq!(got.ok(), expected.ok(), "{parameters}"),
        }
    };
    expect("", Ok(false));
    expect("sslmode=prefer", Ok(false));

    for is_authority in [false, true] {
        server.put("other.crt", &server.offer_tls("db.example", is_authority));
        expect("sslmode=verify-ca&sslrootcert=other.crt", Ok(true));
        expect("sslmode=verify-full&sslrootcert=other.crt", Err("not valid for name"));

        server.put("my root.crt", &server.offer_tls("127.0.0.1", is_authority));
        expect("sslmode=verify-full&sslrootcert=my%20root.crt", Ok(true));
        expect("sslrootcert=my%20root.crt", Ok(true));
        for untrusted in [
            "",
            "sslmode=verify-full",
            "sslrootcert=system",
            "sslmode=require&sslrootcert=other.crt",
        ] {
            expect(untrusted, Err("sslrootcert=FILE"));
        }
    }
    expect("sslmode=verify-ca&sslrootcert=none.crt", Err("none.crt"));
    expect("sslmode=verify-ca&sslrootcert=password", Err("no certificate"));
    for (mode, is_encrypted) in
        [("disable", false), ("allow", false), ("prefer", true), ("require", true)]
    {
        expect(&format!("sslmode={mode}"), Ok(is_encrypted));
    }

    server.put("data/pg_hba.conf", "hostssl all all 127.0.0.1/32 scram-sha-256");
    server.restart();
    expect("sslmode=allow", Ok(true));
    expect("sslmode=disable", Err("no encryption"));
}

/// The `tls` of a client whose files are in `folder`, with its certificate or without.
pub(super) fn own_tls(folder: &Path, ca: &str, identifies: bool) -> Option<Tls> {
    let identity = identifies.then(|| (folder.join("client.crt"), folder.join("client.key")));
    Some(Tls { ca: Some(folder.join(ca)), identity })
}

#[test]
#[ignore = "installs PostgreSQL"]
fn a_nodes_own_tls_checks_the_server_and_shows_a_certificate() {
    let db = Db::postgres();
    let (server, folder) = (db.server.as_ref().unwrap(), db.folder.path());
    let connect = |parameters: &str, ca, identifies| {
        let url = format!("{}{parameters}", server.url());
        let database = Database::parse(&url, folder, own_tls(folder, ca, identifies))?;
        database.connect().map(drop).map_err(|fault| fault.error)
    };
    let (certificate, key) = server::self_signed("client", false);
    server.put("client.crt", &certificate);
    server.put("client.key", &key);
    assert!(connect("", "client.crt", true).unwrap_err().contains("TLS"));

    server.put("root.crt", &server.offer_tls("127.0.0.1", false));
    server.session()(&format!("ALTER SYSTEM SET ssl_ca_file = '{}/client.crt'", folder.display()));
    server
        .put("data/pg_hba.conf", "hostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca");
    server.restart();
    assert_eq!(connect("", "root.crt", true), Ok(()));
    assert!(connect("", "root.crt", false).unwrap_err().contains("client certificate"));
    assert!(connect("", "client.crt", true).unwrap_err().contains("`tls.ca`"));
    assert!(connect("?sslmode=disable", "root.crt", true).unwrap_err().contains("keep one way"));
}
