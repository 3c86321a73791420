use super::*;

#[test]
#[ignore = "installs PostgreSQL"]
fn each_sslmode_checks_what_libpq_does() {
    let db = Db::postgres();
    let server = db.server.as_ref().unwrap();
    let expect = |parameters: &str, expected: Result<bool, &str>| {
        let url = format!("{}?{parameters}", server.url());
        let is_encrypted =
            Database::parse(&url, db.folder.path()).unwrap().connect().map(|mut it| {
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
