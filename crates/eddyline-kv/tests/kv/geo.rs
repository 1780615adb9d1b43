//! Geo commands. The fixed replies are those of Redis 7.2.

use fastrand::Rng;

use crate::support::Running;

#[test]
fn places_are_stored_measured_and_found() {
    Running::new(&[]).client().converse(
        "geoadd g 13.361389 38.115556 palermo 15.087269 37.502669 catania => :2
         geoadd g xx ch 0 0 nowhere => :0
         geoadd g 0 86 pole => -ERR invalid longitude,latitude pair 0.000000,86.000000
         zscore g palermo => 3479099956230698
         geodist g palermo catania km => 166.2742
         geodist g palermo palermo => 0.0000
         geohash g palermo absent => [sqc8b49rny0 nil]
         geopos g palermo absent => [[13.36138933897018433 38.11555639549629859] nil]
         georadius g 15 37 200 km withdist => [[palermo 190.4424] [catania 56.4413]]
         geosearch g fromlonlat 15 37 bybox 400 400 km count 1 withhash => [[catania :3479447370796909]]
         geosearch g frommember absent byradius 1 m => -ERR could not decode requested zset member
         geosearchstore near g frommember palermo byradius 1 mi storedist => :1
         zrange near 0 -1 withscores => [palermo 0]
         georadius g 0 0 1 km store near => :0
         exists near => :0",
    );
}

#[test]
fn resp3_has_doubles_for_coordinates_but_not_for_distances() {
    let server = Running::new(&[]);
    let mut client = server.client();
    client.call("hello 3\ngeoadd g -0.5 0 here");
    let reply = client.call("georadiusbymember g here 1 m withdist withcoord");
    assert_eq!(reply, "[[here 0.0000 [,-0.49999862909317017 ,0.00000126736058093]]]");
}

#[test]
fn a_search_finds_what_measuring_every_place_finds_even_at_the_edges_of_the_map() {
    let (server, mut rng) = (Running::new(&[]), Rng::with_seed(1));
    let mut client = server.client();
    for _ in 0..150 {
        let spread = 10f64.powf(rng.f64() * 5.0 - 2.5);
        let middle = (rng.choice([180.0, 0.0, 77.0]).unwrap(), rng.choice([85.0, -84.0, 0.0, 50.0]).unwrap());
        let mut place = |name: usize| {
            let longitude = (middle.0 + (rng.f64() - 0.5) * spread + 180.0).rem_euclid(360.0) - 180.0;
            let latitude = (middle.1 + (rng.f64() - 0.5) * spread).clamp(-85.05112878, 85.05112878);
            format!(" {} {latitude} {name}", if name == 1 { middle.0 } else { longitude })
        };
        client.call(&format!("del g\ngeoadd g{}", (0..40).map(&mut place).collect::<String>()));
        let distances = client.call(&(0..40).map(|name| format!("geodist g 0 {name}\n")).collect::<String>());
        let radius = spread * rng.f64() * 60_000.0;
        let within = distances.split("; ").enumerate().filter(|(_, meters)| meters.parse::<f64>().unwrap() <= radius);
        let expected: Vec<_> = within.map(|(name, _)| name).collect();
        let found = client.call(&format!("geosearch g frommember 0 byradius {radius} m"));
        let mut found: Vec<usize> =
            found.trim_matches(['[', ']']).split(' ').map(|name| name.parse().unwrap()).collect();
        found.sort_unstable();
        assert_eq!(found, expected, "within {radius} m, near {middle:?}");
    }
}
