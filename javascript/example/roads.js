/** @type {Record<string, [lat: number, lon: number]>} */
export const TOWNS = {
  Florence: [43.77, 11.256],
  Prato: [43.88, 11.097],
  Pistoia: [43.933, 10.917],
  Lucca: [43.843, 10.503],
  Pisa: [43.716, 10.402],
  Livorno: [43.548, 10.311],
  Empoli: [43.719, 10.946],
  Cecina: [43.307, 10.519],
  Volterra: [43.402, 10.861],
  Poggibonsi: [43.467, 11.149],
  Greve: [43.585, 11.317],
  Siena: [43.319, 11.331],
  Montevarchi: [43.524, 11.568],
  Arezzo: [43.463, 11.88],
  Cortona: [43.275, 11.986],
  Montepulciano: [43.093, 11.781],
  Montalcino: [43.058, 11.489],
};

const ROUTES = [
  "Florence Prato Pistoia Lucca Pisa Livorno Cecina Volterra Poggibonsi Siena",
  "Florence Montevarchi Arezzo Cortona Montepulciano Montalcino Siena Greve Florence",
  "Pisa Empoli Florence Poggibonsi Empoli Pistoia",
  "Siena Arezzo",
].map((route) => route.split(" "));

/** Pairs of towns. They are driven as the crow flies. */
export const ROADS = ROUTES.flatMap((towns) => towns.slice(1).map((to, at) => [towns[at], to]));
